"""One corpus through full-size DAC from the UI and from Python, and its estimate, beside `build`."""

import json
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import build
from benchmarks.projects import cli, timed
from benchmarks.results import Options, Result
from speech_assets.project import Project
from speech_assets_tests import servers

AUDIO_S = 600
PEER = "the `build` command"


def run(options: Options) -> Iterator[Result]:
    def project(name: str) -> Path:
        build.write_project(options.scratch / name, options.corpus, AUDIO_S * options.scale)
        return options.scratch / name

    def result(work: str, seconds: float, note: str = "") -> Result:
        return Result(
            f"{work}, {built['hours'] * 60:.0f} min of audio", seconds, "s", PEER, theirs, "within", note=note
        )

    foreseen = json.loads(cli(project("command"), "estimate", "speech", "--json").output)
    theirs, _, output = cli(options.scratch / "command", "build", "--json")
    built = json.loads(output)["speech"]
    yield result(
        "What `estimate` foresaw", foreseen["seconds"], f"kept {foreseen['kept']} and {built['kept']}"
    )
    theirs = cli(project("whole"), "build").seconds  # the estimate had done a little of the first one's work
    yield result("A refresh launched from the UI", _through_ui(project("ui")))
    program = "import sys, speech_assets; speech_assets.build('speech', project=sys.argv[1])"
    yield result("Python's build()", timed(sys.executable, "-c", program, project("python")).seconds)
    program = (
        "import sys, pathlib, speech_assets; "
        "files = pathlib.Path(sys.argv[1]).rglob('*.flac'); "
        "speech_assets.Encoder('dac', 'untrained', codebooks=3).encode(files)"
    )
    yield result("Python's Encoder", timed(sys.executable, "-c", program, options.scratch / "python").seconds)


def _through_ui(folder: Path) -> float:
    """From the request that the Launch button sends, to the release."""
    from dagster_graphql import DagsterGraphQLClient

    port, store = servers.free_port(), Project(folder).store("speech")
    command = [sys.executable, "-m", "speech_assets", "-C", folder, "ui", "--port", port]
    with servers.serving(command, port, folder / "ui.log", end=signal.SIGINT):
        time.sleep(15)  # for the daemon to finish starting
        started = time.perf_counter()
        DagsterGraphQLClient("127.0.0.1", port).submit_job_execution("speech_refresh")
        servers.wait_for(store.latest, "the release", timeout_s=3600)
        return time.perf_counter() - started
