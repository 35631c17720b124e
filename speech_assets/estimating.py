"""What a build would keep and cost, from the scan and a short timed sample."""

import importlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from speech_assets.audio.waveform import Waveform
from speech_assets.formats import suites
from speech_assets.formats.prompts import PromptFormat
from speech_assets.rows import Row
from speech_assets.stages import room, selected, tasks
from speech_assets.stages.batches import GPU_TASK_S
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import encode_rows, encoding_cache
from speech_assets.stages.scan import list_corpus
from speech_assets.stages.survey import Survey, survey

SURVEYED = 4000
"""With so many, a share of inputs is right to 1.5 points or better, 19 times in 20."""
SURVEY_S = 30.0
TIMED_S = 5.0
RUNS_IN_AN_IMPORT = 1.5
"""How many of Dagster's runs take as long as importing it, which gauges the machine."""

Weighted = Sequence[tuple[Row, float]]


class Alternative(msgspec.Struct, frozen=True):
    settings: dict[str, float]
    kept: int
    hours: float


class Estimate(msgspec.Struct, frozen=True):
    inputs: int
    sampled: int
    """How many of the inputs were looked at."""
    kept: int
    dropped: dict[str, int]
    hours: float
    """Of all the audio that could be measured."""
    kept_hours: float
    hours_to_encode: float
    speed: float | None
    """Seconds of audio encoded in a second. None if the cache holds it all."""
    seconds: float
    disk_bytes: int
    free_bytes: int | None
    alternatives: list[Alternative]
    notes: list[str]


def estimate(dataset: Dataset) -> Estimate:
    """Whatever it decodes, synthesizes or encodes is cached, so the build does not do it again."""
    dagster_s = _timed(lambda: importlib.import_module("speech_assets.orchestration.driver"))
    with dataset.exclusive():
        started = time.monotonic()
        scan = list_corpus(dataset)
        pending = selected.pending(dataset, scan)
        start_s = time.monotonic() - started + dagster_s
        found = survey(dataset, scan.partitions, SURVEYED, SURVEY_S)
        if found.whole:
            _drop_copies(dataset, found.rows)
        weighted = list(zip(found.rows, found.weights, strict=True))
        kept = [(row, weight) for row, weight in weighted if row.kept]
        share = sum(p.weight for p in pending) / sum(p.weight for p in scan.partitions)
        fresh = _unencoded(dataset, kept)
        load_s, speed = _time_encoding(dataset, [row for row, _ in fresh]) if fresh else (0.0, None)
        # Each row still stands for its unsampled like, but those that were just timed are done.
        left = {row.clip_key for row, _ in _unencoded(dataset, fresh)}
        hours_left = _hours([(row, weight - (row.clip_key not in left)) for row, weight in fresh])
        checks_s = _timed(suites.prepare) if pending else 0.0
        disk_bytes = round(room.needed_bytes(dataset, found) * share)

    runs_s = (1 + len(pending) + bool(pending)) * dagster_s / RUNS_IN_AN_IMPORT
    encoding_s = load_s + hours_left * 3600 / speed if speed and hours_left else 0.0
    dropped = Counter[str]()
    for row, weight in weighted:
        dropped[row.reason or ""] += weight  # type: ignore[assignment]
    counts = {reason: round(count) for reason, count in dropped.most_common() if reason}
    inputs = round(sum(found.weights))
    return Estimate(
        inputs,
        len(found.rows),
        inputs - sum(counts.values()),
        counts,
        sum((row.source_duration_s or row.duration_s or 0) * weight for row, weight in weighted) / 3600,
        _hours(kept),
        hours_left,
        speed,
        start_s + checks_s + runs_s + found.remaining_s * share + encoding_s,
        disk_bytes,
        room.free_bytes(dataset),
        _alternatives(dataset, weighted),
        _notes(dataset, found),
    )


def _timed(work: Callable[[], Any]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def _hours(weighted: Weighted) -> float:
    return sum((row.duration_s or 0) * weight for row, weight in weighted) / 3600


def _drop_copies(dataset: Dataset, rows: Sequence[Row]) -> None:
    """Only how many go matters here. `selected` decides which."""
    ids, sounds = set(), set()
    for row in (row for row in rows if row.kept):
        if row.id in ids:
            row.reason = "repeated_id"
        elif row.audio_hash and (row.audio_hash, row.image_hash) in sounds:
            row.reason = "duplicate" if dataset.recipe.duplicates == "drop" else None
        ids.add(row.id)
        sounds.add((row.audio_hash, row.image_hash))


def _unencoded(dataset: Dataset, kept: Weighted) -> Weighted:
    clips = {row.clip_key: (row, weight) for row, weight in kept if row.audio_hash}
    held = encoding_cache(dataset).locate(clips) if clips else {}
    return [clip for key, clip in clips.items() if key not in held]


def _time_encoding(dataset: Dataset, rows: Sequence[Row]) -> tuple[float, float]:
    """How long the model takes to load, and then its speed with every worker busy."""
    workers, rate = dataset.workers, dataset.spec.sample_rate
    dataset.progress.note("loading the codec")
    blip = tasks.Held("", Waveform(np.sin(np.arange(rate // 4, dtype=np.float32)), rate))
    load_s = _timed(
        lambda: list(workers.on_model(tasks.encode, [(dataset.model, [blip])] * workers.model_workers))
    )

    # Clips of about the usual length, so that the workers finish together as they do in a long build.
    usual_s = float(np.median([row.duration_s or 0 for row in rows]))
    queue = sorted(rows, key=lambda row: abs((row.duration_s or 0) - usual_s))
    batch_s = dataset.family.batch_s if workers.devices == ["cpu"] else GPU_TASK_S
    step = workers.model_workers * max(1, int(batch_s / usual_s))
    started, audio_s = time.monotonic(), 0.0
    while queue and time.monotonic() - started < TIMED_S:
        batch, queue = queue[:step], queue[step:]
        encode_rows(dataset, batch)
        audio_s += sum(row.duration_s or 0 for row in batch)
    return load_s, audio_s / (time.monotonic() - started)


def _alternatives(dataset: Dataset, weighted: Weighted) -> list[Alternative]:
    def alternative(settings: dict[str, float], staying: Weighted) -> Alternative:
        return Alternative(settings, round(sum(weight for _, weight in staying)), _hours(staying))

    output = dataset.format
    if isinstance(output, PromptFormat):
        rows = [(row, weight) for row, weight in weighted if row.reason in (None, "too_many_tokens")]
        now, cap = output.n_codebooks, output.recipe.max_tokens
        return [
            alternative(
                {"codebooks": books, "max_tokens": limit},
                [(r, w) for r, w in rows if (r.n_tokens or 0) + (books - now) * (r.n_frames or 0) <= limit],
            )
            for books in sorted({1, 2, 3, 4, 8, now})
            for limit in (cap // 2, cap, 2 * cap, 4 * cap)
        ]
    rows = [(row, weight) for row, weight in weighted if row.reason in (None, "too_long")]
    return [
        alternative({"max_duration_s": limit}, [(r, w) for r, w in rows if (r.duration_s or 0) <= limit])
        for limit in sorted({10, 20, 30, 60, dataset.recipe.max_duration_s})
    ]


def _notes(dataset: Dataset, found: Survey) -> list[str]:
    notes = [] if found.whole else ["Duplicates are not counted: finding them takes the whole corpus."]
    if dataset.format_class.layout != "splits":
        notes.append(
            "Scoring, choosing samples for buckets and copying them come later, and are not counted."
        )
    if dataset.pre_encoded:
        notes.append("Tars of latents meet the recipe's filters, limits and opt-outs later too.")
    return notes
