"""A whole `build` of half an hour of audio with full-size DAC, as a command, beside our encoding alone."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import codecs
from benchmarks.projects import cli, write_clip, write_recipe
from benchmarks.results import Options, Result
from speech_assets.audio.waveform import Waveform
from speech_assets.stages import tasks, workers
from speech_assets.store.files import checksum

AUDIO_S = 1800
ALONE_S = 45
"""What each worker encodes for the rate of encoding alone, once before the build and once after it."""
LONGEST_S = 15
"""Longer clips would be dropped for their tokens, and would not count."""


def write_project(folder: Path, corpus: Path, seconds: float) -> None:
    """A corpus that is too short is repeated, a little quieter each time, so that no clip is a duplicate."""
    clips = [c for c in codecs.choose_clips(corpus, seconds) if c.duration_s < LONGEST_S]
    total_s = 0.0
    for number, clip in enumerate(itertools.cycle(clips)):
        waveform = clip.waveform()
        write_clip(
            folder,
            number,
            Waveform(waveform.samples * 0.97 ** (number // len(clips)), waveform.rate),
        )
        if (total_s := total_s + clip.duration_s) >= seconds:
            break
    write_recipe(folder, weights="untrained")


def run(options: Options) -> Iterator[Result]:
    write_project(options.scratch, options.corpus, AUDIO_S * options.scale)
    sample = codecs.choose_clips(options.corpus, ALONE_S * min(options.scale, 1))
    model, cores = tasks.Model.locate(codecs.DAC, checksum), workers.Workers("cpu").cores
    alone_s = codecs.time_ours(model, sample, cores).wall_s
    ours = cli(options.scratch, "build", "--json")
    alone_s += codecs.time_ours(model, sample, cores).wall_s
    alone = 2 * cores * sum(clip.duration_s for clip in sample) / alone_s
    kept_s = json.loads(ours.output)["speech"]["hours"] * 3600
    work = f"Whole DAC build of {kept_s / 60:.0f} min of audio"
    yield Result(
        work, kept_s / ours.seconds, codecs.UNIT, "our encoding alone", alone, "share", ours.peak_bytes
    )
