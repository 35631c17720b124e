"""`raw_audio`: finds or synthesizes each sample's audio, measures it, and drops what cannot be used."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from speech_assets.audio.resample import resampled_length
from speech_assets.audio.transcribe import TranscriptCheck, word_error_rate
from speech_assets.formats.base import Format
from speech_assets.rows import BATCH_ROWS, Row, from_sample, to_table
from speech_assets.sample import Audio, Drop
from speech_assets.stages import screening, tasks
from speech_assets.stages.clips import cached, locate_audio, speech_cache, synthesize, to_clips
from speech_assets.stages.dataset import DECODING_VERSION, Dataset
from speech_assets.stages.partitioned import Stage
from speech_assets.stages.scan import Entry, read_entries
from speech_assets.store.cache import Cache
from speech_assets.store.files import fingerprint

Located = tuple[Audio, tasks.Seen | None]
"""Audio, and the source file that holds it. Synthesized speech has none."""

NAME = "raw_audio"
UNTRIMMED_LIMIT_S = 600.0
"""A clip that is to be trimmed is decoded up to this length, as it may end up within `max_duration_s`."""
CLIPS_A_TASK = 32
SETTINGS = (
    "trim",
    "trim_margin_s",
    "min_duration_s",
    "max_duration_s",
    "min_chars_per_s",
    "max_chars_per_s",
    "filters",
    "source",
    "transcript_check",
)


class RawAudio(Stage):
    name = NAME
    description = (
        "One row an input: its audio's hash, length and speech span, or why it cannot be used. A clip that "
        "would exceed a cap is dropped here, so it never reaches the codec."
    )

    def settings(self, dataset: Dataset) -> Any:
        recipe, public = dataset.recipe, dataset.recipe.public()
        synthesis, check = recipe.synthesis, recipe.transcript_check
        return (
            DECODING_VERSION,
            {name: public[name] for name in SETTINGS},
            sorted(screening.read_exclusions(recipe)),
            synthesis and {voice: synthesis.identity(voice) for voice in synthesis.voice_names},
            check and check.identity(),
            recipe.codec,
            dataset.spec,
            dataset.format.admission(),
        )

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        return {
            "audio_hash": "A hash of the decoded samples and their rate.",
            "source_duration_s": "The decoded length.",
            "duration_s": "The length after trimming.",
            "n_frames": "How many frames the codec will give.",
            "n_tokens": "How long the row will be, in a format of tokens.",
        }

    def takes(self, dataset: Dataset, entry: Entry) -> bool:
        """A subclass may read some entries in its own way."""
        return True

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        exclusions = screening.read_exclusions(dataset.recipe)
        inputs = _inputs(
            dataset, ((n, e) for n, e in enumerate(read_entries(upstream)) if self.takes(dataset, e))
        )
        while batch := list(itertools.islice(inputs, BATCH_ROWS)):
            rows = [row for row, _ in batch]
            for row in rows:
                _screen(dataset, row, exclusions)
            dataset.format.screen(_kept(rows))
            _find_audio(dataset, [(row, seen) for row, seen in batch if row.kept])
            dataset.format.admit(_kept(rows))
            if check := dataset.recipe.transcript_check:
                _check_transcripts(dataset, check, _kept(rows))
            yield to_table(rows)


def _kept(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.kept]


def _inputs(
    dataset: Dataset, entries: Iterator[tuple[int, Entry]]
) -> Iterator[tuple[Row, tasks.Seen | None]]:
    """Each sample of a partition, with the file that holds its audio."""
    for position, entry in entries:
        if entry.archive:
            archive = tasks.Seen(entry.archive.path, entry.stamp)
            for sample in dataset.recipe.source[entry.source].unpack(entry.archive):
                yield from_sample(sample, entry.source, position), archive
            archive.confirm()
        elif entry.sample:
            audio = entry.sample.audio
            seen = tasks.Seen(audio.blob.path, entry.stamp) if audio else None
            yield from_sample(entry.sample, entry.source, position), seen


def _screen(dataset: Dataset, row: Row, exclusions: frozenset[str]) -> None:
    if drop := screening.excluded(row, exclusions):
        row.text, row.extra, row.audio = "", None, None  # nothing can quote or play someone who opted out
    elif row.kept:
        row.text = dataset.format.prepare_text(row.text.strip())
        drop = screening.unfit_text(row.text) or screening.filtered(row, dataset.recipe.corpus_filters())
    if drop:
        row.drop(NAME, drop)


def _find_audio(dataset: Dataset, stamped: Sequence[tuple[Row, tasks.Seen | None]]) -> None:
    recipe = dataset.recipe
    if unspoken := [row for row, _ in stamped if row.audio is None]:
        if recipe.synthesis:
            synthesize(dataset, recipe.synthesis, unspoken)
        else:
            for row in unspoken:
                row.drop(NAME, Drop("missing_audio", "The sample names no audio.", setting="synthesis"))
    rows = [row for row, _ in stamped if row.kept]
    keys = [row.speech_key or fingerprint(row.audio, seen) for row, seen in stamped if row.kept]
    files = [None if row.speech_key else seen for row, seen in stamped if row.kept]
    audio = zip(locate_audio(speech_cache(dataset), rows), files, strict=True)
    measurements = _measure(dataset, dict(zip(keys, audio, strict=True)))
    for row, key in zip(rows, keys, strict=True):
        measurement = msgspec.msgpack.decode(measurements[key], type=tasks.Measurement)
        if drop := _record(dataset, row, measurement):
            row.drop(NAME, drop)


def _decoding(dataset: Dataset) -> tuple[float, float | None]:
    """How much of a clip is decoded at most, and the margin that trimming leaves, if it is on."""
    recipe = dataset.recipe
    if recipe.trim:
        return max(recipe.max_duration_s, UNTRIMMED_LIMIT_S), recipe.trim_margin_s
    return recipe.max_duration_s, None


def measurement_cache(dataset: Dataset) -> Cache:
    return dataset.cache("measurements", (DECODING_VERSION, _decoding(dataset)))


def _measure(dataset: Dataset, audio: Mapping[str, Located]) -> dict[str, bytes]:
    def task(pairs: list[tuple[str, Located]]) -> tasks.Measure:
        files = {seen for _, (_, seen) in pairs if seen}
        return tasks.Measure({key: clip for key, (clip, _) in pairs}, files, *_decoding(dataset))

    def decode(missing: dict[str, Located]) -> Iterator[tuple[str, bytes]]:
        dataset.progress.note("reading audio")
        pairs = list(missing.items())
        step = min(CLIPS_A_TASK, -(-len(pairs) // dataset.workers.cores))
        work = (task(pairs[n : n + step]) for n in range(0, len(pairs), step))
        for _, results in dataset.workers.on_cpu(tasks.measure, work):
            yield from results.items()

    return cached(measurement_cache(dataset), audio, decode)


def _record(dataset: Dataset, row: Row, found: tasks.Measurement) -> Drop | None:
    if found.audio_hash:
        row.audio_hash, row.sample_rate = found.audio_hash, found.sample_rate
        row.trim_start, row.trim_end = start, end = found.speech
        row.source_duration_s = found.n_samples / found.sample_rate
        row.duration_s = (end - start) / found.sample_rate
    if found.drop:
        if found.drop.reason == "too_long":
            row.duration_s = found.drop.value
        return found.drop
    n_samples = resampled_length(end - start, found.sample_rate, dataset.spec.sample_rate)
    row.n_frames = dataset.family.frames(dataset.spec, n_samples)
    if drop := screening.unfit_duration(row.duration_s or 0.0, row.text, dataset.recipe):
        return drop
    return (
        None if row.n_frames > 0 else Drop("too_short", "The clip does not fill one frame.", row.duration_s)
    )


def hearing_cache(dataset: Dataset, check: TranscriptCheck) -> Cache:
    return dataset.cache("heard", (DECODING_VERSION, check.identity()))


def _check_transcripts(dataset: Dataset, check: TranscriptCheck, rows: Sequence[Row]) -> None:
    def listen(missing: dict[str, Row]) -> Iterator[tuple[str, bytes]]:
        dataset.progress.note("checking transcripts")
        check.prepare()
        clips = to_clips(speech_cache(dataset), list(missing.values()))
        for (_, clip), heard in dataset.workers.on_model(tasks.hear, ((check, clip) for clip in clips)):
            yield clip.key, heard

    heard = cached(hearing_cache(dataset, check), {row.clip_key: row for row in rows}, listen)
    for row in rows:
        row.heard = heard[row.clip_key].decode()
        row.word_error_rate = word_error_rate(row.text, row.heard, check.language)
        if drop := check.verdict(row.text, row.heard):
            row.drop(NAME, drop)
