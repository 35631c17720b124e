"""`build` with nothing changed, as a whole command, beside a `stat` of each file and an import of Dagster."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.projects import cli, many_clips, timed
from benchmarks.results import Options, Result

CLIPS = 100_000
PEER = """
import os, sys, dagster
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        os.stat(f"{folder}/{name}")
"""


def run(options: Options) -> Iterator[Result]:
    count = round(CLIPS * options.scale)
    many_clips(options.scratch, count)
    cli(options.scratch, "build")
    yield unchanged(options.scratch, count)


def unchanged(project: Path, count: int) -> Result:
    ours = cli(project, "build", "--json", repeats=3)
    built = json.loads(ours.output)["speech"]
    if (built["kept"], built["encoded"], built["changed"]) != (count, 0, False):
        raise RuntimeError(f"The refresh did something: {built}")
    theirs = timed(sys.executable, "-c", PEER, project / "corpus", repeats=3)
    work, peer = f"Refresh with nothing changed, {count:,} clips", "stat of each file, and importing Dagster"
    return Result(work, ours.seconds, "s", peer, theirs.seconds, "within", ours.peak_bytes)
