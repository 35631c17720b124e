"""Every command and the Python API, as whole processes, on corpora of three sizes.

The clips are a tenth of a second long and the codec is narrow, so these are the costs around the model.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import refresh
from benchmarks.projects import Ran, cli, many_clips, noise, timed, write_clip
from benchmarks.results import Options, Result

SIZES = (20, 10_000, 100_000)
PROGRAMS = {
    "build(), unchanged": "speech_assets.build('speech', project=project)",
    "why()": "speech_assets.why('speech', sample, project=project)",
    "drops()": "speech_assets.drops('speech', project=project)",
    "a pass over iterable()": "all(speech_assets.open_release('speech', project=project).iterable())",
}


def run(options: Options) -> Iterator[Result]:
    for count in sorted({max(20, round(size * options.scale)) for size in SIZES}):
        project = options.scratch / str(count)
        for name, ran in _commands(project, count):
            yield Result(f"{name}, {count:,} clips", ran.seconds, "s", peak_bytes=ran.peak_bytes)
        yield refresh.unchanged(project, count + 1)


def _commands(project: Path, count: int) -> Iterator[tuple[str, Ran]]:
    sample = many_clips(project, count)[count // 2]
    yield "--help", cli(project, "--help")
    yield "init", cli(project, "init", project / "other", project / "corpus")
    yield "estimate", cli(project, "estimate", "speech")
    yield "build --limit 10", cli(project, "build", "--limit", 10)
    yield "build", cli(project, "build")
    write_clip(project, count, noise(count))
    yield "build, one clip added", cli(project, "build")
    for command, *arguments in (
        ("why", sample),
        ("drops",),
        ("diff",),
        ("report",),
        ("decode", sample, "--output", project / "decoded.wav"),
        ("verify",),
        ("push", project / "pushed"),
        ("gc", "--yes"),
    ):
        yield command, cli(project, command, "speech", *arguments)
    for name, program in PROGRAMS.items():
        script = f"import sys, speech_assets; project, sample = sys.argv[1:]; {program}"
        yield f"Python: {name}", timed(sys.executable, "-c", script, project, sample)
