"""Projects to time commands on, and the timing of a whole command."""

import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speech_assets import scaffold
from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_flac

GPT2 = "openai-community/gpt2"
CLIPS_A_CHAPTER = 40


class Ran(NamedTuple):
    seconds: float
    peak_bytes: int
    """Of the largest process."""
    output: str


# A process's peak memory counts that of the one that started it, so a small one stands between.
_TIMER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL)
print(f"\\n{time.perf_counter() - started} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}", end="")
sys.exit(status)
"""


def timed(*command: object, repeats: int = 1) -> Ran:
    """The quickest of some runs."""
    runs = []
    for _ in range(repeats):
        ended = subprocess.run(
            [sys.executable, "-c", _TIMER, *map(str, command)], capture_output=True, text=True
        )
        if ended.returncode:
            raise RuntimeError(f"{command} failed: {ended.stderr[-2000:]}")
        output, _, figures = ended.stdout.rpartition("\n")
        seconds, peak = figures.split()
        runs.append(Ran(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024), output))
    return min(runs)


def cli(project: Path, *arguments: object, repeats: int = 1) -> Ran:
    return timed(Path(sys.executable).with_name("speech-assets"), "-C", project, *arguments, repeats=repeats)


def write_recipe(folder: Path, **settings: Any) -> None:
    source = {"kind": "librispeech", "path": "corpus"}
    scaffold.write_project(
        folder, {"speech": {"preset": "dac_3cb", "source": source, "tokenizer": GPT2, **settings}}
    )


def write_clip(folder: Path, number: int, waveform: Waveform) -> str:
    """Adds a clip to a corpus in LibriSpeech's layout, and gives its id."""
    chapter = number // CLIPS_A_CHAPTER
    name = f"{1000 + chapter // 3}-{chapter}"
    place = folder / "corpus" / "train-clean" / name.replace("-", "/")
    place.mkdir(parents=True, exist_ok=True)
    sample_id = f"{name}-{number % CLIPS_A_CHAPTER:04}"
    (place / f"{sample_id}.flac").write_bytes(to_flac(waveform))
    with (place / f"{name}.trans.txt").open("a") as transcripts:
        transcripts.write(
            f"{sample_id} THIS SYNTHETIC TRANSCRIPT STANDS FOR WHAT CLIP NUMBER {number} SAYS\n"
        )
    return sample_id


def noise(seed: int) -> Waveform:
    """A tenth of a second, the least that a recipe keeps."""
    return Waveform(np.random.default_rng(seed).uniform(-0.3, 0.3, 1600).astype(np.float32), 16000)


def many_clips(folder: Path, count: int) -> list[str]:
    """A project of very short clips and a narrow DAC, in which everything but the model takes the time."""
    writing = (  # in another process, which spares this one torch
        "import pathlib, sys; from speech_assets_tests.codecs.checkpoints import narrow_dac; "
        "print(narrow_dac(pathlib.Path(sys.argv[1])))"
    )
    (folder / "weights").mkdir(parents=True)
    write_recipe(folder, weights=timed(sys.executable, "-c", writing, folder / "weights").output.strip())
    return [write_clip(folder, number, noise(number)) for number in range(count)]
