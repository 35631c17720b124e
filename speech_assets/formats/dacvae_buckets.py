"""WebDataset tars in a folder a bucket: `{key}.npy`, `{key}.ref.npy` and `{key}.json`."""

import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from speech_assets.codecs import CodecSpec
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import bucket_facts, tar_shards
from speech_assets.formats.base import Expectation, Format, Record
from speech_assets.formats.bucket_facts import LATENT, METADATA, REFERENCE, ROW, SHARD
from speech_assets.formats.bucket_recipe import BucketRecipe
from speech_assets.formats.routing import EMOTION, Bucket
from speech_assets.formats.tar_shards import KEY, sample_key
from speech_assets.rows import Row
from speech_assets.sample import Archive
from speech_assets.scoring.names import SCORES
from speech_assets.scoring.scorer import Scorer
from speech_assets.sources import Source, scores
from speech_assets.sources.latents import CHANNELS
from speech_assets.store.datasets import ReleaseFile

SURVEYED_SAMPLES = 100
"""A source has scores of its own if any of its first so many samples has."""


class Context(NamedTuple):
    """What a record has besides its row and its latent."""

    scores: bytes
    caption: str | None
    reference: np.ndarray
    reference_s: float


class DacVaeBuckets(Format):
    Recipe = BucketRecipe
    recipe: BucketRecipe
    title = "Emotion and attribute buckets of DAC-VAE latents"
    card = "dacvae_buckets.md.j2"
    layout = "buckets"
    suffix = ".tar"
    loader = "speech_assets.loaders.buckets:BucketedLatents"
    takes_latents = True
    loading = "import speech_assets; samples = speech_assets.BucketedLatents({path!r})"
    columns: ClassVar = {
        LATENT: "The speech's latent: float32, of shape (frames, 128).",
        REFERENCE: "The latent of the speaker reference: float32, of shape (frames, 128).",
        METADATA: "The transcript, the 59 scores, the caption, the lengths and the speaker.",
    }
    checks: ClassVar = bucket_facts.CHECKS

    def __init__(self, recipe: Any, spec: CodecSpec, release: Path | None = None) -> None:
        super().__init__(recipe, spec, release)
        if spec.latent_dim != CHANNELS:
            raise SpeechAssetsError(
                f"The {recipe.preset} preset needs latents of {CHANNELS} channels, which the {recipe.codec} "
                "codec with these weights does not give."
            )
        self.routing = self.recipe.routing()
        self.languages = [recipe.language or source.credit().language for source in recipe.source]

    def identity(self) -> Any:
        """The routing is not part of it: a shard whose samples stay the same need not be written again."""
        return self.version, self.spec, self.recipe.bare_latents, self.recipe.extra_columns, self.languages

    def admission(self) -> Any:
        return None

    @functools.cached_property
    def scorer(self) -> Scorer | None:
        """The one that the recipe names, or the published one if a corpus of audio would have no scores."""
        audio = [source for source in self.recipe.source if not source.has_latents]
        if audio and self.recipe.scorer is not None:
            return self.recipe.scorer or None
        return None if self.recipe.scores or all(map(_has_scores, audio)) else Scorer()

    def models(self) -> dict[str, str]:
        named = self.scorer.public() if self.scorer else {}
        return {f"scorer's {part}": named[part] for part in ("heads", "whisper") if part in named}

    def tokenize(self, rows: Sequence[Row], encodings: Sequence[np.ndarray]) -> pa.Table:
        """The part of the records that needs no other sample. `records` gives them whole."""
        keys = pa.array([sample_key(row.id) for row in rows], pa.string())
        return pa.table({KEY: keys, LATENT: self._members(encodings)})

    def records(
        self, rows: Sequence[Row], latents: Sequence[np.ndarray], contexts: Sequence[Context]
    ) -> pa.Table:
        extras = {name: column.to_pylist() for name, column in self.extra_columns(rows).items()}
        described = []
        for number, (row, latent, context) in enumerate(zip(rows, latents, contexts, strict=True)):
            own = row.extras()
            fields = {
                "text": row.text,
                scores.FIELD: dict(zip(SCORES, scores.PACKED.unpack(context.scores), strict=True)),
                "caption": context.caption or "",
                "target_duration": row.duration_s,
                "context_duration": context.reference_s,
                "latent_frames": len(latent),
                "ref_latent_frames": len(context.reference),
                "latent_dim": CHANNELS,
                "speaker": row.speaker,
                "language": own.get("language") or self.languages[row.source],
                "episode_id": own.get("episode_id"),
            }
            fields |= {name: values[number] for name, values in extras.items() if name not in fields}
            described.append(msgspec.json.encode(fields))  # NaN becomes null
        table = self.tokenize(rows, latents)
        table = table.append_column(REFERENCE, self._members([context.reference for context in contexts]))
        return table.append_column(METADATA, pa.array(described, pa.large_binary()))

    def _members(self, latents: Iterable[np.ndarray]) -> pa.Array:
        bare = self.recipe.bare_latents
        parts = [(b"" if bare else _header(len(latent)), latent.data) for latent in latents]
        starts = np.cumsum([0, *(len(header) + values.nbytes for header, values in parts)], dtype=np.int64)
        content = b"".join(itertools.chain.from_iterable(parts))  # the one copy that is made of them
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(content)]
        return pa.Array.from_buffers(pa.large_binary(), len(parts), buffers)

    def encoding(self, record: Record) -> np.ndarray:
        return self.latent(record[LATENT] if LATENT in record else record["latent"])  # the loader's name

    def latent(self, member: Any) -> np.ndarray:
        """A member as bytes, or as what `webdataset` or `datasets` decoded it to."""
        values = bucket_facts.array(member, self.recipe.bare_latents) if isinstance(member, bytes) else member
        return np.asarray(values).astype(np.float32)

    def write_shard(self, path: Path, tables: Iterable[pa.Table]) -> None:
        tar_shards.write_tar(path, tables)

    def read_shard(self, path: Path) -> Iterator[pa.Table]:
        """Each record also says where it stands."""
        name = str(path).removeprefix(f"{self.release}/") if self.release else str(path)
        start = 0
        for table in tar_shards.read_tar(path, list(self.columns)):
            table = table.append_column(SHARD, pa.repeat(name, len(table)))
            yield table.append_column(ROW, pa.array(np.arange(start, start + len(table))))
            start += len(table)

    def shard_facts(self, path: Path, ids: Sequence[str], name: str) -> list[Any]:
        rows = itertools.count()
        batches = (
            [{**members, KEY: key, SHARD: name, ROW: next(rows)} for key, members in batch]
            for batch in tar_shards.read_batches(path)
        )
        return [bucket_facts.facts(records, self.recipe, self.routing) for records in batches]

    def facts(self, table: pa.Table) -> Mapping[str, Any]:
        return bucket_facts.facts(table.to_pylist(), self.recipe, self.routing)

    def expectations(self) -> list[Expectation]:
        return bucket_facts.expectations(self.recipe)

    def census(self, shards: Mapping[str, ReleaseFile]) -> dict[str, dict[Bucket, int]]:
        """For each split, the number of samples in every bucket, empty or not."""
        splits = sorted({shard.split or "" for shard in shards.values()}, key=lambda s: (s != "train", s))
        counts = {split: dict.fromkeys(self.routing.buckets, 0) for split in splits}
        for name, shard in shards.items():
            bucket = self.routing.buckets[self.routing.numbers[bucket_facts.place_of(name).folder]]
            counts[shard.split or ""][bucket] += shard.rows or 0
        return counts

    def configs(self, shards: Mapping[str, ReleaseFile]) -> list[dict[str, Any]]:
        """One for each axis, since a sample stands once in an axis and many times in the release."""
        files: dict[str, dict[str, str]] = {axis: {} for axis in self.routing.axes}
        for split, counts in self.census(shards).items():
            for bucket in filter(counts.get, counts):
                parent = bucket.folder.rpartition("/")[0]
                files[bucket.axis][split] = f"{'' if split == 'train' else f'{split}/'}{parent}/*/*.tar"
        configs: list[dict[str, Any]] = [
            {
                "config_name": "emotions" if axis == EMOTION else re.sub(r"\W+", "_", axis),
                "data_files": [{"split": split, "path": path} for split, path in paths.items()],
            }
            for axis, paths in files.items()
            if paths
        ]
        return [{**configs[0], "default": True}, *configs[1:]]


@functools.lru_cache(maxsize=4096)
def _header(frames: int) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (frames, CHANNELS)}
    )
    return header.getvalue()


def _has_scores(source: Source) -> bool:
    unpacked = (source.unpack(found) if isinstance(found, Archive) else [found] for found in source.scan())
    first = itertools.islice(itertools.chain.from_iterable(unpacked), SURVEYED_SAMPLES)
    return any(scores.FIELD in sample.extra for sample in first)
