"""`encoded`: runs the codec on every clip that it has not encoded before."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from speech_assets.arrays import from_npy
from speech_assets.audio.waveform import Waveform
from speech_assets.formats.base import Format
from speech_assets.formats.suites import CheckResult
from speech_assets.rows import Row, from_table, kept_seconds, read_tables
from speech_assets.stages import proof, tasks
from speech_assets.stages.batches import encode_clips
from speech_assets.stages.clips import SpeechLost, cached, speech_cache, to_clips
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.partitioned import Stage
from speech_assets.store.cache import Cache
from speech_assets.store.work import Stored


class Encoded(Stage):
    name = "encoded"
    description = "One row an input, with the codec's output for each clip that is still kept."

    def settings(self, dataset: Dataset) -> Any:
        return dataset.codec_identity, proof.wanted(dataset)

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        return {"encoding": "The codes or the latent, as the bytes of a `.npy` file."}

    def checks(self, format_class: type[Format]) -> Mapping[str, str]:
        return {proof.CHECK: proof.DESCRIPTION}

    def check(self, dataset: Dataset, output: Path) -> list[CheckResult]:
        return [proof.prove(dataset, output, lambda rows: encode_rows(dataset, rows))]

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        progress = dataset.progress
        progress.found_s += sum(map(kept_seconds, read_tables(upstream, ["reason", "duration_s"])))
        for table in read_tables(upstream):
            rows, before_s = from_table(table), progress.audio_s
            try:
                found = encode_rows(dataset, [row for row in rows if row.kept and row.audio_hash])
            except SpeechLost:
                raise dataset.work.discard(Stored(upstream.name, 0), "names speech that is lost") from None
            progress.found_s -= kept_seconds(table) - (progress.audio_s - before_s)  # what the cache held
            encodings = [found[row.clip_key] if row.kept and row.audio_hash else None for row in rows]
            yield table.append_column("encoding", pa.array(encodings, pa.large_binary()))


def encoding_cache(dataset: Dataset) -> Cache:
    return dataset.cache("encodings", dataset.codec_identity)


def encode_rows(dataset: Dataset, rows: Sequence[Row]) -> dict[str, bytes]:
    """Each row's encoding, under its clip's key."""

    def encode(missing: dict[str, Row]) -> Iterator[tuple[str, bytes]]:
        dataset.progress.note("encoding")
        clips = to_clips(speech_cache(dataset), list(missing.values()))
        for batch, encodings in encode_clips(dataset.workers, dataset.model, clips):
            yield from zip((clip.key for clip in batch), encodings, strict=True)
            dataset.progress.encoded(len(batch), sum(clip.duration_s for clip in batch))

    return cached(encoding_cache(dataset), {row.clip_key: row for row in rows}, encode)


def encode_waveform(dataset: Dataset, samples: np.ndarray) -> np.ndarray:
    """The encoding of samples that are at the codec's rate and belong to no corpus."""

    def encode(missing: dict[str, Waveform]) -> Iterator[tuple[str, bytes]]:
        [(_, encodings)] = encode_clips(dataset.workers, dataset.model, [tasks.Held(key, waveform)])
        yield key, encodings[0]

    key = tasks.audio_hash(waveform := Waveform(samples, dataset.spec.sample_rate))
    return from_npy(cached(encoding_cache(dataset), {key: waveform}, encode)[key])
