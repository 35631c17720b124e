"""Files to codes on the CPU: ours beside the makers' packages and the ports, in seconds of audio a second.

No side's time includes loading its model. Where there is a process a core, each encodes every file from the
same moment, so the load is even. The weights are `untrained`, which cost what trained ones do.
"""

import multiprocessing
import random
import re
import resource
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.results import Options, Result
from speech_assets.arrays import from_npy
from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.errors import SpeechAssetsError
from speech_assets.recipe import LONGEST_CLIP_S
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets.stages import tasks, workers
from speech_assets.stages.batches import batches
from speech_assets.store.files import checksum

SUFFIXES = (".flac", ".wav", ".mp3", ".ogg", ".opus")
BATCH_SIZES = (1, 2, 4, 8, 16, 32)
UNIT = "× real time"
DAC = CodecConfig("dac", "untrained", codebooks=3)


class Pass(NamedTuple):
    """One process's pass over the clips."""

    wall_s: float
    peak_bytes: int
    encodings: list[np.ndarray]


def dac(options: Options) -> Iterator[Result]:
    return _compare("DAC 44 kHz, files to codes", DAC, "descript-audio-codec", options, seconds=15)


def dacvae(options: Options) -> Iterator[Result]:
    config = CodecConfig("dacvae", "untrained")
    return _compare(
        "DAC-VAE, files to latents", config, "descript-audio-codec's encoder", options, seconds=12
    )


def encodec(options: Options) -> Iterator[Result]:
    config = CodecConfig("encodec", "untrained", codebooks=2)
    return _compare("EnCodec, files to codes", config, "encodec", options, seconds=240)


def dualcodec(options: Options) -> Iterator[Result]:
    config = CodecConfig("dualcodec", "untrained")
    return _compare("DualCodec, files to codes", config, "dualcodec", options, seconds=27)


def long_clip(options: Options) -> Iterator[Result]:
    """One worker's memory on five minutes of audio, made by repeating a clip of the corpus."""
    seconds = 300 * options.scale
    task = tasks.Model.locate(DAC, checksum), choose_clips(options.corpus, seconds)[0], seconds
    try:
        [(_, ours)] = workers.Workers("cpu", 1).on_cpu(_encode_repeated, [task])
    finally:
        workers.stop()
    work = f"DAC 44 kHz, one worker on a clip of {seconds:g} s"
    yield Result(work, seconds / ours.wall_s, UNIT, peak_bytes=ours.peak_bytes)


def _compare(
    work: str, config: CodecConfig, package: str, options: Options, seconds: float
) -> Iterator[Result]:
    """`seconds` of audio keep the whole comparison within about three minutes on two cores."""
    from benchmarks.ports import time_ports
    from speech_assets.reference import agreement, client

    clips = choose_clips(options.corpus, seconds * options.scale)
    files, audio_s = [Path(clip.audio.blob.path) for clip in clips], sum(clip.duration_s for clip in clips)
    model, cores = tasks.Model.locate(config, checksum), workers.Workers("cpu").cores
    rate = model.describe("cpu").sample_rate
    references = client.encode(config, [resample(clip.waveform(), rate) for clip in clips])
    ours = time_ours(model, clips, cores)

    def result(peer: str, speed: float, their_bytes: int, note: str = "") -> Result:
        note = f"theirs took {their_bytes / 1e9:.2f} GB{note}"
        return Result(work, cores * audio_s / ours.wall_s, UNIT, peer, speed, "faster", ours.peak_bytes, note)

    sizes = [size for size in BATCH_SIZES if size < 2 * len(files)]
    timings = client.time_files(config, files, sizes, processes=1, threads=cores)
    best = min(timings, key=lambda timing: timing.wall_s)
    verdict = f"; ours is {agreement.compare(ours.encodings, references)}"
    yield result(
        f"{package}, {cores} threads, batch {best.batch_size}",
        audio_s / best.wall_s,
        best.peak_bytes,
        verdict,
    )

    [spread] = client.time_files(config, files, [best.batch_size], processes=cores, threads=1)
    peer = f"{package}, {cores} processes, batch {best.batch_size}"
    yield result(peer, cores * audio_s / spread.wall_s, spread.peak_bytes, " a process")

    for name, theirs in time_ports(config, clips, rate, cores):
        verdict = f" and is {agreement.compare(theirs.encodings, references)}"
        yield result(f"{name}, {cores} threads", audio_s / theirs.wall_s, theirs.peak_bytes, verdict)


def choose_clips(corpus: Path, seconds: float) -> list[tasks.Clip]:
    """A seeded draw of about so many seconds. It prefers files short enough for there to be a batch."""
    found = sorted(path.absolute() for path in corpus.rglob("*") if path.suffix.lower() in SUFFIXES)
    random.Random(0).shuffle(found)
    for longest_s in (max(seconds / 3, 3), LONGEST_CLIP_S):
        chosen, total_s = [], 0.0
        for path in found:
            try:
                waveform = decode(audio := Audio(Blob(str(path))), longest_s)
            except Rejected:
                continue
            span = 0, len(waveform.samples), waveform.duration_s
            chosen.append(tasks.Clip(str(path), audio, tasks.audio_hash(waveform), *span))
            total_s += waveform.duration_s
            if total_s >= 0.9 * seconds:
                break
        if chosen:
            return chosen
    raise SpeechAssetsError(f"There is no readable audio under {corpus}: name a folder with --corpus.")


def peak_bytes() -> int:
    """This process's own. On Linux, getrusage would count the peak of the process that started it."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def time_ours(model: tasks.Model, clips: Sequence[tasks.Clip], cores: int) -> Pass:
    with multiprocessing.get_context("spawn").Manager() as manager:
        work = [(model, clips, manager.Barrier(cores, timeout=600))] * cores
        try:
            passes = [each for _, each in workers.Workers("cpu", cores).on_cpu(_encode_clips, work)]
        finally:
            workers.stop()
    walls_s, peaks, encodings = zip(*passes, strict=True)
    return Pass(max(walls_s), max(peaks), encodings[0])


def _encode_clips(task: tuple[tasks.Model, Sequence[tasks.Clip], Any], device: str) -> Pass:
    """The batches and the task of a build's `encoded` stage."""
    model, clips, start = task
    tasks.encode((model, [min(clips, key=lambda clip: clip.duration_s)]), device)
    start.wait()
    began, encoded = time.perf_counter(), {}
    for batch in batches(clips, CODECS.load(model.config.name).batch_s, n_workers=1):
        encoded |= zip((clip.key for clip in batch), tasks.encode((model, batch), device), strict=True)
    return Pass(time.perf_counter() - began, peak_bytes(), [from_npy(encoded[clip.key]) for clip in clips])


def _encode_repeated(task: tuple[tasks.Model, tasks.Clip, float], device: str) -> Pass:
    model, clip, seconds = task
    codec = model.load(device)
    rate = codec.spec.sample_rate
    samples = np.resize(resample(clip.waveform(), rate), round(seconds * rate))
    began = time.perf_counter()
    encodings = codec.encode([samples])
    return Pass(time.perf_counter() - began, peak_bytes(), encodings)
