"""WebDataset tars of spoken captions: `{key}.sem.npy`, `{key}.ac.npy`, `{key}.txt` and `{key}.jpg`."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import Field

from speech_assets.arrays import from_npy, to_npy
from speech_assets.audio.synthesis import Piper, Synthesizer
from speech_assets.codecs import CODECS, CodecSpec
from speech_assets.codecs.dualcodec import MODELS
from speech_assets.errors import SpeechAssetsError, source_changed
from speech_assets.formats import images, tar_shards
from speech_assets.formats.base import Expectation, Format, Record
from speech_assets.formats.images import USUAL_PIXEL_LIMIT
from speech_assets.formats.tar_shards import KEY, sample_key
from speech_assets.recipe import LONGEST_CLIP_S, Recipe
from speech_assets.rows import Row
from speech_assets.sample import Drop, Rejected

SEMANTIC, ACOUSTIC, TEXT, IMAGE, EXTRAS = "sem.npy", "ac.npy", "txt", "jpg", "json"
GRID_FRAMES = 240
"""The length that the loader pads to, unless it is told another."""
SILENCE_FILE = "silence.json"
SILENCE_S = 4
PUBLISHED_SILENCE_CODE = 3716

_DTYPES = {pa.string(): "string", pa.int64(): "int64", pa.float64(): "float64"}
_log = logging.getLogger(__name__)


class Silence(msgspec.Struct, frozen=True):
    """`silence.json`: the codes of one frame of encoded silence."""

    semantic: int
    acoustic: list[int]


def _captioned(settings: dict[str, Any]) -> bool:
    return any(source.has_images for source in settings.get("source", ()))


class Cc3mDualCodecRecipe(Recipe):
    codec: str = "dualcodec"
    max_duration_s: float = Field(30.0, gt=0, le=LONGEST_CLIP_S)
    partition_size: int = Field(1000, ge=1, le=100_000)
    synthesis: Synthesizer | None = Field(
        default_factory=lambda given: Piper() if _captioned(given) else None
    )
    """Piper for captions. A corpus of recordings gets no synthetic speech unless its recipe asks for it."""
    images: bool = Field(default_factory=_captioned)
    """Whether every sample has an image, or none has. By default: whether a source has images."""
    image_size: int = Field(256, ge=16, le=2048)
    max_image_pixels: int = Field(USUAL_PIXEL_LIMIT, ge=1, le=2 * USUAL_PIXEL_LIMIT)


class Cc3mDualCodec(Format):
    Recipe = Cc3mDualCodecRecipe
    recipe: Cc3mDualCodecRecipe
    title = "Spoken captions as DualCodec tokens"
    card = "cc3m_dualcodec.md.j2"
    suffix = ".tar"
    loader = "speech_assets.loaders.captions:SpokenCaptions"
    columns: ClassVar = {
        SEMANTIC: "The semantic codes: int16, of shape (T,).",
        ACOUSTIC: "The acoustic codes: int16, with a row of T for each codebook.",
        TEXT: "The caption that is spoken, in UTF-8.",
        IMAGE: "The image: an upright, square, RGB JPEG.",
    }
    checks: ClassVar = {
        "dtypes": "Both arrays are int16.",
        "shapes": "The semantic codes have one axis, and the acoustic codes a row for each codebook.",
        "same_length": "Both arrays have the same number of frames.",
        "semantic_range": "Each semantic code lies in its vocabulary.",
        "acoustic_range": "Each acoustic code lies in its vocabulary.",
        "length_cap": "No sample has more frames than `max_duration_s` gives.",
        "image": "Each image is a whole RGB JPEG, `image_size` wide and high.",
        "unique_keys": "A key has no dot, is made from its sample's id, and stands once.",
        "members": "Each sample has all its members and no other, and its caption is text.",
    }

    grid_frames = GRID_FRAMES
    silence: Silence
    """For the card. `side_files` sets it."""

    def __init__(self, recipe: Any, spec: CodecSpec, release: Path | None = None) -> None:
        super().__init__(recipe, spec, release)
        if len(spec.codebook_sizes) < 2 or len(set(spec.codebook_sizes[1:])) > 1:
            raise SpeechAssetsError(
                f"The {recipe.preset} preset needs a semantic codebook and acoustic ones of one size, which "
                f"the {recipe.codec} codec with these `codebooks` does not give."
            )
        self.members = {name: text for name, text in self.columns.items() if name != IMAGE or recipe.images}
        if self.extra_columns([]):
            self.members[EXTRAS] = "The recipe's `extra_columns`, as a JSON object."

    def screen(self, rows: Sequence[Row]) -> None:
        if self.recipe.images:
            images.in_threads(self._screen_image, rows, self.recipe.workers)

    def _screen_image(self, row: Row) -> None:
        if (blob := row.source_image()) is None:
            detail = "The sample's source has no images; with `images: false`, no sample needs one."
            row.drop("raw_audio", Drop("missing_image", detail, setting="images"))
            return
        try:
            content = images.read(blob)
            images.decode(content, self.recipe.image_size, self.recipe.max_image_pixels)
            row.image_hash = images.content_hash(content)
        except Rejected as rejection:
            row.drop("raw_audio", rejection.drop)

    def _jpeg(self, row: Row) -> bytes:
        """Made from the very bytes that were screened, since `duplicates` was judged by their hash."""
        blob = row.source_image()
        try:
            if blob and images.content_hash(content := images.read(blob)) == row.image_hash:
                return images.to_square_jpeg(content, self.recipe.image_size, self.recipe.max_image_pixels)
        except Rejected:
            pass
        raise source_changed(blob.path if blob else row.id)

    def tokenize(self, rows: Sequence[Row], encodings: Sequence[np.ndarray]) -> pa.Table:
        members = {
            SEMANTIC: [to_npy(codes[0]) for codes in encodings],
            ACOUSTIC: [to_npy(codes[1:]) for codes in encodings],
            TEXT: [row.text.encode() for row in rows],
        }
        if self.recipe.images:
            members[IMAGE] = images.in_threads(self._jpeg, rows, self.recipe.workers)
        if EXTRAS in self.members:
            extras = {name: column.to_pylist() for name, column in self.extra_columns(rows).items()}
            members[EXTRAS] = [
                msgspec.json.encode({name: values[n] for name, values in extras.items()})
                for n in range(len(rows))
            ]
        keys = pa.array([sample_key(row.id) for row in rows], pa.string())
        return pa.table(
            {KEY: keys, **{name: pa.array(cells, pa.binary()) for name, cells in members.items()}}
        )

    def encoding(self, record: Record) -> np.ndarray:
        """The members may be bytes, or what `webdataset` or `datasets` decoded them to."""
        if "mask" in record:  # from the loader, which has padded them
            return np.vstack([record["semantic"], record["acoustic"]]).astype(np.int16)[
                :, : record["n_frames"]
            ]
        cells = record[SEMANTIC], record[ACOUSTIC]
        arrays = [from_npy(cell) if isinstance(cell, bytes) else cell for cell in cells]
        return np.vstack(arrays).astype(np.int16)

    def features(self) -> list[dict[str, Any]]:
        """`datasets` would judge by five samples, in which an extra column may be null."""
        extras = self.extra_columns([])
        fields = [{"name": name, "dtype": _DTYPES[column.type]} for name, column in extras.items()]
        types: dict[str, dict[str, Any]] = {
            SEMANTIC: {"list": "int16"},
            ACOUSTIC: {"list": {"list": "int16"}},
            TEXT: {"dtype": "string"},
            IMAGE: {"dtype": "image"},
            EXTRAS: {"struct": fields},
        }
        members = [{"name": name, **types[name]} for name in self.members]
        return [*members, {"name": KEY, "dtype": "string"}, {"name": "__url__", "dtype": "string"}]

    def write_shard(self, path: Path, tables: Iterable[pa.Table]) -> None:
        tar_shards.write_tar(path, tables)

    def read_shard(self, path: Path) -> Iterator[pa.Table]:
        return tar_shards.read_tar(path, list(self.members))

    def facts(self, table: pa.Table) -> dict[str, Any]:
        measured = images.in_threads(self._measure, table.to_pylist(), self.recipe.workers)
        return {name: [facts[name] for facts in measured] for name in (measured[0] if measured else ())}

    def _measure(self, record: Record) -> dict[str, Any]:
        semantic, acoustic = _array(record.get(SEMANTIC)), _array(record.get(ACOUSTIC))
        present = {name for name, cell in record.items() if cell is not None} - {KEY}
        width, height, rgb = images.stored_shape(record.get(IMAGE))
        text = record.get(TEXT) or b""
        return {
            "arrays_not_int16": sum(codes.dtype != np.int16 for codes in (semantic, acoustic)),
            "semantic_axes": semantic.ndim,
            "acoustic_rows": len(acoustic) if acoustic.ndim == 2 else 0,
            "n_frames": semantic.size,
            "acoustic_frames_error": acoustic.shape[-1] - semantic.size,
            "lowest_semantic_code": semantic.min() if semantic.size else np.nan,
            "highest_semantic_code": semantic.max() if semantic.size else np.nan,
            "lowest_acoustic_code": acoustic.min() if acoustic.size else np.nan,
            "highest_acoustic_code": acoustic.max() if acoustic.size else np.nan,
            "image_width": width,
            "image_height": height,
            "image_not_rgb": int(not rgb),
            "key": record[KEY],
            "dots_in_key": record[KEY].count("."),
            "missing_members": len(self.members.keys() - present),
            "stray_members": len(present - self.members.keys()),
            "caption_not_text": int(not text or text.decode(errors="replace").encode() != text),
        }

    def shard_facts(self, path: Path, ids: Sequence[str], name: str) -> list[Any]:
        due = map(sample_key, ids)
        return [
            {**facts, "key_not_from_id": [int(key != next(due, None)) for key in facts["key"]]}
            for facts in super().shard_facts(path, ids, name)
        ]

    def expectations(self) -> list[Expectation]:
        n_semantic, *acoustic = self.spec.codebook_sizes
        longest = math.ceil(self.recipe.max_duration_s * self.spec.sample_rate)
        side = self.recipe.image_size if self.recipe.images else 0
        return [
            Expectation("dtypes", "arrays_not_int16"),
            Expectation("shapes", "semantic_axes", 1, 1),
            Expectation("shapes", "acoustic_rows", len(acoustic), len(acoustic)),
            Expectation("same_length", "acoustic_frames_error"),
            Expectation("semantic_range", "lowest_semantic_code", 0, n_semantic - 1),
            Expectation("semantic_range", "highest_semantic_code", 0, n_semantic - 1),
            Expectation("acoustic_range", "lowest_acoustic_code", 0, acoustic[0] - 1),
            Expectation("acoustic_range", "highest_acoustic_code", 0, acoustic[0] - 1),
            Expectation(
                "length_cap", "n_frames", 1, CODECS.load(self.recipe.codec).frames(self.spec, longest)
            ),
            Expectation("image", "image_width", side, side),
            Expectation("image", "image_height", side, side),
            *([Expectation("image", "image_not_rgb")] if self.recipe.images else []),
            Expectation("unique_keys", "dots_in_key"),
            Expectation("unique_keys", "key", unique=True, shards_only=True),
            Expectation("unique_keys", "key_not_from_id", shards_only=True),
            Expectation("members", "missing_members"),
            Expectation("members", "stray_members"),
            Expectation("members", "caption_not_text"),
        ]

    def side_files(self, encode: Callable[[np.ndarray], np.ndarray]) -> dict[str, bytes]:
        codes = encode(np.zeros(SILENCE_S * self.spec.sample_rate, np.float32))
        columns, counts = np.unique(codes, axis=1, return_counts=True)
        # The commonest column, since those near the ends differ. Of equals, the one nearest the middle.
        commonest = columns[:, counts == counts.max()].T.tolist()
        from_middle = np.argsort(np.abs(np.arange(codes.shape[1]) - codes.shape[1] // 2), kind="stable")
        semantic, *acoustic = next(column for column in codes.T[from_middle].tolist() if column in commonest)
        self.silence = Silence(semantic, acoustic)
        if doubt := self.silence_warning():
            _log.warning(doubt)
        return {SILENCE_FILE: msgspec.json.encode(self.silence)}

    def silence_warning(self) -> str | None:
        published = self.recipe.weights.partition("@")[0] in ("published", *(m.repo for m in MODELS.values()))
        if (
            self.recipe.codec != "dualcodec"
            or not published
            or self.silence.semantic == PUBLISHED_SILENCE_CODE
        ):
            return None
        return (
            f"Silence encodes to semantic code {self.silence.semantic}, where {PUBLISHED_SILENCE_CODE} is "
            "expected of the published weights. Run `speech-assets audit` before training on this release."
        )


def _array(content: bytes | None) -> np.ndarray:
    """A member's numbers. One that holds none is an empty array of another type, and so fails its checks."""
    try:
        array = from_npy(content or b"")
    except MemoryError:
        raise
    except Exception:  # a damaged header raises whatever parsing it met
        return np.zeros(0)
    return (
        array if isinstance(array, np.ndarray) and array.ndim and array.dtype.kind in "iuf" else np.zeros(0)
    )
