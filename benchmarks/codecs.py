"""Files to codes: ours beside the makers' packages, on the CPU, in one run.

    python -m benchmarks.codecs [--corpus DIR] [--seconds N] [--ports] [CODEC...]

No side's time includes loading its model. Where there is a process a core, each encodes every file from the
same moment, so the load is even. The weights are `untrained`, which cost what trained ones do.
"""

import argparse
import json
import multiprocessing
import random
import re
import resource
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.errors import SpeechAssetsError
from speech_assets.recipe import LONGEST_CLIP_S
from speech_assets.sample import Audio, Blob, Rejected
from speech_assets.stages import workers

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "data" / "librispeech"
SUFFIXES = (".flac", ".wav", ".mp3", ".ogg", ".opus")
BATCH_SIZES = (1, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Case:
    config: CodecConfig
    package: str
    seconds: float
    """Of audio by default: what keeps the whole comparison within three minutes on two cores."""


CASES = {
    "dac": Case(CodecConfig("dac", "untrained", codebooks=3), "descript-audio-codec", 14),
    "dacvae": Case(CodecConfig("dacvae", "untrained"), "descript-audio-codec's encoder", 10),
    "encodec": Case(CodecConfig("encodec", "untrained", codebooks=2), "encodec", 240),
    "dualcodec": Case(CodecConfig("dualcodec", "untrained"), "dualcodec", 30),
}


@dataclass(frozen=True)
class Row:
    codec: str
    runner: str
    setup: str
    speed: float
    """Seconds of audio a second, for the whole machine."""
    ratio: float
    """Our speed over this one."""
    peak_bytes: int
    """Of one process."""
    agreement: str = ""


def measure(codec: str, corpus: Path = CORPUS, seconds: float | None = None, ports: bool = False) -> list[Row]:
    """Our row, then the makers' on all threads, then the makers' at one process a core, then any ports'."""
    from speech_assets.reference import agreement, client

    case, cores = CASES[codec], workers.Workers("cpu").cores
    durations = choose_files(corpus, seconds or case.seconds)
    files, audio_s = list(durations), sum(durations.values())

    sizes = [size for size in BATCH_SIZES if size < 2 * len(files)]
    threaded = client.time_files(case.config, files, sizes, processes=1, threads=cores)
    best = min(threaded, key=lambda timing: timing.wall_s)
    (spread,) = client.time_files(case.config, files, [best.batch_size], processes=cores, threads=1)
    wall_s, peak_bytes, encodings = _time_ours(case.config, durations, cores)
    speed = cores * audio_s / wall_s

    compared = files[-max(1, len(files) // 4) :]
    family = CODECS.load(codec)
    rate = family.describe(case.config, family.locate(case.config)).sample_rate
    references = client.encode(case.config, [read(file, rate) for file in compared])
    verdict = agreement.compare(encodings[-len(compared) :], references)

    def peer(runner: str, setup: str, timing: client.Timing, passes: int = 1) -> Row:
        theirs = passes * audio_s / timing.wall_s
        return Row(codec, runner, f"{setup}, batch {timing.batch_size}", theirs, speed / theirs, timing.peak_bytes)

    rows = [
        Row(codec, "speech-assets", f"{cores} workers", speed, 1.0, peak_bytes, str(verdict)),
        peer(case.package, f"{cores} threads", best),
        peer(case.package, f"{cores} processes", spread, passes=cores),
    ]
    if ports:
        from benchmarks.ports import time_ports

        timings = time_ports(case.config, files, cores)
        rows += [peer(name, f"{cores} threads", client.Timing(1, *timing)) for name, timing in timings.items()]
    return rows


def measure_long_clip(codec: str = "dac", corpus: Path = CORPUS, seconds: float = 300) -> Row:
    """One worker on one clip, made by repeating one of the corpus."""
    task = (CASES[codec].config, next(iter(choose_files(corpus, seconds))), seconds)
    try:
        [(_, (wall_s, peak_bytes))] = workers.Workers("cpu", 1).on_cpu(_encode_long_clip, [task])
    finally:
        workers.stop()
    return Row(codec, "speech-assets", f"1 worker, one clip of {seconds:g} s", seconds / wall_s, 1.0, peak_bytes)


def choose_files(corpus: Path, seconds: float) -> dict[Path, float]:
    """A seeded draw of about so many seconds, longest first. It prefers files short enough to be batched."""
    found = sorted(path for path in corpus.rglob("*") if path.suffix.lower() in SUFFIXES)
    random.Random(0).shuffle(found)
    for longest_s in (seconds / 3, LONGEST_CLIP_S):
        chosen, total_s = {}, 0.0
        for path in found:
            try:
                waveform = decode(Audio(Blob(str(path.absolute()))), longest_s)
            except Rejected:
                continue
            chosen[path.absolute()] = len(waveform.samples) / waveform.rate
            total_s += chosen[path.absolute()]
            if total_s >= 0.9 * seconds:
                break
        if chosen:
            return dict(sorted(chosen.items(), key=lambda item: -item[1]))
    raise SpeechAssetsError(f"There is no readable audio under {corpus}: name a folder with --corpus.")


def read(file: Path, rate: int) -> np.ndarray:
    return resample(decode(Audio(Blob(str(file))), LONGEST_CLIP_S), rate)


def peak_bytes() -> int:
    """This process's own. On Linux, getrusage would count the peak of the process that started it."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _time_ours(config: CodecConfig, durations: dict[Path, float], cores: int) -> tuple[float, int, list]:
    with multiprocessing.get_context("spawn").Manager() as manager:
        tasks = [(config, durations, manager.Barrier(cores, timeout=600))] * cores
        try:
            results = [result for _, result in workers.Workers("cpu", cores).on_cpu(_encode_files, tasks)]
        finally:
            workers.stop()
    walls_s, peaks, encodings = zip(*results, strict=True)
    return max(walls_s), max(peaks), encodings[0]


def _encode_files(task: tuple[CodecConfig, dict[Path, float], Any], device: str) -> tuple[float, int, list]:
    config, durations, start = task
    family = CODECS.load(config.name)
    codec = family.load(config, family.locate(config), device)
    rate, files = codec.spec.sample_rate, list(durations)
    codec.encode([read(files[-1], rate)])
    n_calls = -(-sum(durations.values()) // family.batch_s) if family.batch_s else len(files)
    shares = np.cumsum(list(durations.values())) / sum(durations.values())
    calls = np.ceil(shares * n_calls - 1e-6)
    start.wait()
    began, encodings = time.perf_counter(), []
    for call in np.unique(calls):
        encodings += codec.encode([read(files[index], rate) for index in np.flatnonzero(calls == call)])
    return time.perf_counter() - began, peak_bytes(), encodings


def _encode_long_clip(task: tuple[CodecConfig, Path, float], device: str) -> tuple[float, int]:
    config, file, seconds = task
    family = CODECS.load(config.name)
    codec = family.load(config, family.locate(config), device)
    clip = np.resize(read(file, codec.spec.sample_rate), round(seconds * codec.spec.sample_rate))
    began = time.perf_counter()
    codec.encode([clip])
    return time.perf_counter() - began, peak_bytes()


def table(rows: Sequence[Row]) -> Table:
    shown = Table("Codec", "Runner", "Set-up", "× real time", "Ours / this", "Peak GB", "Agreement")
    for row in rows:
        figures = f"{row.speed:.2f}", f"{row.ratio:.2f}×", f"{row.peak_bytes / 1e9:.2f}"
        shown.add_row(row.codec, row.runner, row.setup, *figures, row.agreement)
    return shown


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("codecs", nargs="*", metavar="CODEC", help=f"{', '.join(CASES)}; all by default")
    parser.add_argument("--corpus", type=Path, default=CORPUS, help="a folder of audio files")
    parser.add_argument("--seconds", type=float, help="how much of its audio to encode")
    parser.add_argument("--ports", action="store_true", help="also time transformers and ONNX Runtime")
    parser.add_argument("--long-clip-s", type=float, default=300, help="DAC's memory test; 0 leaves it out")
    parser.add_argument("--json", action="store_true", help="print the rows as JSON")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.codecs if name not in CASES]:
        parser.error(f"there is no codec {unknown[0]!r}: choose from {', '.join(CASES)}")
    rows = []
    try:
        for codec in options.codecs or CASES:
            rows += measure(codec, options.corpus, options.seconds, options.ports)
            if codec == "dac" and options.long_clip_s:
                rows.append(measure_long_clip(codec, options.corpus, options.long_clip_s))
    except SpeechAssetsError as error:
        parser.exit(1, f"{error}\n")
    if options.json:
        print(json.dumps(list(map(asdict, rows))))
    else:
        Console().print(table(rows))


if __name__ == "__main__":
    main()
