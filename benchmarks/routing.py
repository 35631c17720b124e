"""Routing tars of latents to buckets, beside a `webdataset` loop, and how that grows with the corpus.

The card's run kept 10,000 a bucket of 71 million. The caps here are scaled to the corpus in the same way, so
that the same share is written and the rates can be projected. The samples are synthetic.
"""

import itertools
import json
import multiprocessing
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import psutil

from benchmarks.results import Options, Result
from speech_assets.arrays import to_npy
from speech_assets.scoring.names import EMOTIONS, SCORES

PROCESSES = 2
TURNS = 5
"""The sides take turns, since a shared machine's speed drifts. Each one's best counts."""
CARD_CAP_SHARE = 10_000 / 71_242_881
WORDS = (
    "the quick brown fox jumps over a lazy dog while seven weary travellers watch from an old stone bridge "
)


class Timing(NamedTuple):
    start_up_s: float
    """Importing the libraries and starting the workers."""
    work_s: float
    written: int


def run(options: Options) -> Iterator[Result]:
    n_samples = round(20_000 * options.scale)
    tars = generate(options.scratch / "tars", n_samples, one_frame=False)
    size = sum(tar.stat().st_size for tar in tars)
    for cap, cached in ((_cap(n_samples), True), (10 * _cap(n_samples), True), (_cap(n_samples), False)):
        turns = [
            [_alone(side, options.scratch, cap, cached) for side in (_ours, _theirs)] for _ in range(TURNS)
        ]
        (ours, peak_bytes), (theirs, _) = (
            min(runs, key=lambda run: run[0].work_s) for runs in zip(*turns, strict=True)
        )
        note = (
            f"{size / 1e9:.1f} GB; wrote {ours.written:,} and {theirs.written:,}; not counting start-up, "
            f"{ours.start_up_s:.1f} s and {theirs.start_up_s:.1f} s"
        )
        yield Result(
            f"Routing {n_samples:,} samples from {'memory' if cached else 'disk'}, cap {cap}",
            n_samples / ours.work_s,
            "samples/s",
            "webdataset loop",
            n_samples / theirs.work_s,
            peak_bytes=peak_bytes,
            note=note,
        )


def growth(options: Options) -> Iterator[Result]:
    for n_samples in (round(count * options.scale) for count in (100_000, 300_000, 1_000_000)):
        generate(options.scratch / "tars", n_samples, one_frame=True)
        ours, peak_bytes = _alone(_ours, options.scratch, _cap(n_samples))
        work = f"Routing {n_samples:,} one-frame samples, cap {_cap(n_samples)}"
        note = f"{ours.work_s:.1f} s; wrote {ours.written:,}"
        yield Result(work, n_samples / ours.work_s, "samples/s", peak_bytes=peak_bytes, note=note)


def _cap(n_samples: int) -> int:
    """One that the peer's processes can share evenly."""
    return PROCESSES * max(1, round(n_samples * CARD_CAP_SHARE / PROCESSES))


def generate(folder: Path, n_samples: int, *, one_frame: bool, samples_a_tar: int = 2500) -> list[Path]:
    """Tars in the card's format: 3 to 17 s of speech with a reference of 3 to 10 s, or a frame of each."""
    from speech_assets.formats.tar_shards import write_samples

    noise = np.random.default_rng(0).standard_normal((17 * 25, 128), np.float32)
    latents = [to_npy(noise[: 1 if one_frame else frames]) for frames in range(len(noise) + 1)]

    def samples(start: int, stop: int) -> Iterator[tuple[str, dict[str, bytes]]]:
        draws = np.random.default_rng(start)
        for number in range(start, stop):
            frames, ref_frames = int(draws.integers(75, 426)), int(draws.integers(75, 251))
            scores = [*draws.exponential(0.5, len(EMOTIONS)).tolist(), *draws.normal(1, 1.5, 19).tolist()]
            record = {
                "text": (WORDS * 6)[number % 50 :][: int(frames / 25 * draws.uniform(5, 25))],
                "annotation_scores": dict(zip(SCORES, scores, strict=True)),
                "caption": f"Synthetic sample {number}: {(WORDS * 4)[number % 70 :][:250]}",
                "target_duration": frames / 25,
                "context_duration": ref_frames / 25,
                "latent_frames": 1 if one_frame else frames,
                "ref_latent_frames": 1 if one_frame else ref_frames,
                "latent_dim": 128,
                "speaker": f"speaker_{number // 40}",
                "language": "en",
                "episode_id": number // 200,
            }
            members = {"npy": latents[frames], "ref.npy": latents[ref_frames]}
            yield f"sample_{number:09}", {**members, "json": msgspec.json.encode(record)}

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for start in range(0, n_samples, samples_a_tar):
        write_samples(folder / f"{start:09}.tar", samples(start, min(start + samples_a_tar, n_samples)))
    return sorted(folder.iterdir())


def _alone(
    side: Callable[[Path, int], Timing], scratch: Path, cap: int, cached: bool = True
) -> tuple[Timing, int]:
    """Runs one side in a new process. Also gives the most memory that it and its workers held together."""
    os.sync()
    for tar in (scratch / "tars").iterdir():  # into the page cache, or out of it
        if cached:
            shutil.copyfile(tar, os.devnull)
        elif hasattr(os, "posix_fadvise"):
            with tar.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    peak_bytes = 0
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        future = process.submit(side, scratch, cap)
        while not wait([future], 0.2).done:
            with suppress(psutil.NoSuchProcess):
                family = psutil.Process().children(recursive=True)
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
    shutil.rmtree(scratch / "out")
    return future.result(), peak_bytes


def _settle(scratch: Path) -> float:
    """Fills a gigabyte of the page cache and frees it, and gives the time.

    A virtual machine hands idle memory back to its host, and the first use of it then costs ten times more.
    Without this, the side that starts sooner after the other's end would have the cheaper memory.
    """
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.writelines(itertools.repeat(bytes(1 << 20), 1 << 10))
    return time.perf_counter()


def _ours(scratch: Path, cap: int) -> Timing:
    """Every stage, from the scan to a checked release with its ledger and card. Dagster is left out."""
    started = time.perf_counter()
    from speech_assets.project import Project
    from speech_assets.stages import workers
    from speech_assets.stages.build import build
    from speech_assets.stages.dataset import Dataset

    settings = {"preset": "dacvae_buckets", "bucket_cap": cap, "workers": PROCESSES}
    corpora = {"warm_up": scratch / "out" / "few", "routed": scratch / "tars"}
    datasets = {
        n: {**settings, "source": {"kind": "latent_tars", "path": str(p)}} for n, p in corpora.items()
    }
    generate(corpora["warm_up"], 4 * PROCESSES, one_frame=True, samples_a_tar=1)
    (scratch / "out" / "speech_assets.yaml").write_text(json.dumps({"datasets": datasets}))
    build(Dataset(Project(scratch / "out"), "warm_up"))
    ready = _settle(scratch)
    manifest = build(Dataset(Project(scratch / "out"), "routed")).manifest
    done = time.perf_counter()
    workers.stop()
    return Timing(ready - started, done - ready, sum(shard.rows or 0 for shard in manifest.shards.values()))


def _theirs(scratch: Path, cap: int) -> Timing:
    from speech_assets.formats.routing import CARD_RANGES

    started = time.perf_counter()
    import webdataset  # noqa: F401

    tars = sorted(map(str, (scratch / "tars").iterdir()))
    shares = [
        (tars[n::PROCESSES], scratch / "out", n, cap // PROCESSES, CARD_RANGES) for n in range(PROCESSES)
    ]
    with multiprocessing.get_context("fork").Pool(PROCESSES) as pool:
        ready = _settle(scratch)
        written = sum(pool.starmap(_loop, shares))
    return Timing(ready - started, time.perf_counter() - ready, written)


def _loop(tars: list[str], out: Path, number: int, cap: int, ranges: dict[str, Any]) -> int:
    """The usual script. It keeps the first that come, checks nothing, and records nothing of the rest."""
    import webdataset

    counts, writers = Counter[str](), {}
    with ExitStack() as files:
        for sample in webdataset.WebDataset(tars, shardshuffle=False) if tars else ():
            record = json.loads(sample["json"])
            seconds, scores = record["target_duration"], record["annotation_scores"]
            scores |= {"Duration": seconds, "Talking_Speed": len(record["text"]) / seconds}
            top = max(EMOTIONS, key=scores.get)
            folders = [f"emotions/{top}"] if scores[top] >= 2.5 else []
            for name, (low, high) in ranges.items():
                step = min(max(int((scores[name] - low) / (high - low) * 7), 0), 6)
                folders.append(f"attributes/{name}/bucket_{step}")
            for folder in folders:
                if counts[folder] < cap:
                    if folder not in writers:
                        (out / folder).mkdir(parents=True, exist_ok=True)
                        writer = webdataset.TarWriter(str(out / folder / f"{number:06}.tar"), encoder=False)
                        writers[folder] = files.enter_context(writer)
                    writers[folder].write(
                        {name: sample[name] for name in ("__key__", "npy", "ref.npy", "json")}
                    )
                    counts[folder] += 1
    return counts.total()
