"""What the formats share whose rows are token ids: text first, then audio."""

import itertools
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import vocabulary
from speech_assets.formats.base import Format, Record
from speech_assets.recipe import ModelName, Recipe
from speech_assets.rows import Row
from speech_assets.sample import Drop
from speech_assets.settings import PRIVATE
from speech_assets.store import files

IGNORED_LABEL = -100

Tokenizer = Annotated[ModelName, PRIVATE]
MaxTokens = Annotated[int, Field(ge=1, le=1 << 20)]


class PromptRecipe(Recipe):
    tokenizer: Tokenizer
    max_tokens: MaxTokens


class PromptFormat(Format):
    recipe: PromptRecipe
    n_markers = 0
    """How many ids of a row are neither text nor audio nor padding."""

    @abstractmethod
    def added_tokens(self) -> list[str]:
        """The tokens that extend the tokenizer, in the order of their ids."""

    @abstractmethod
    def offsets(self) -> np.ndarray:
        """The id of code 0 in each codebook."""

    @abstractmethod
    def audio_span(self, ids: np.ndarray) -> np.ndarray:
        """The audio ids among a row's ids or a model's output."""

    def text_prompt(self, text: str) -> str:
        """What stands before the audio."""
        return text

    @property
    def n_codebooks(self) -> int:
        return len(self.spec.codebook_sizes)

    @property
    def codebook_size(self) -> int:
        if len(set(self.spec.codebook_sizes)) != 1:
            raise SpeechAssetsError(
                f"The {self.recipe.preset} preset needs codebooks of one size, which the "
                f"{self.recipe.codec} codec does not give."
            )
        return self.spec.codebook_sizes[0]

    @cached_property
    def _tokenizer(self) -> tuple[Sequence[str], str]:
        if self.release is None:
            return vocabulary.locate(self.recipe.tokenizer)
        folder = self.release / "tokenizer"
        if not files.is_local(folder):
            self._download = tempfile.TemporaryDirectory(prefix="speech-assets-")  # it goes with this object
            for path in files.list_folder(folder):
                Path(self._download.name, path.name).write_bytes(files.read(path))
            folder = Path(self._download.name)
        return vocabulary.locate(str(folder))

    @cached_property
    def vocabulary(self) -> vocabulary.Vocabulary:
        return vocabulary.Vocabulary(self._tokenizer[0], self.added_tokens())

    def identity(self) -> Any:
        return super().identity(), self.vocabulary.digest

    def models(self) -> dict[str, str]:
        return {"tokenizer": self._tokenizer[1]}

    def side_files(self, encode: Callable[[np.ndarray], np.ndarray]) -> dict[str, bytes]:
        return {f"tokenizer/{name}": content for name, content in self.vocabulary.saved().items()}

    def text_ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        return self.vocabulary.encode([self.text_prompt(text) for text in texts])

    def opening_ids(self, text: str) -> np.ndarray:
        """What a model is given in order to speak a text: a row's ids up to its first audio id."""
        return self.text_ids([self.prepare_text(text.strip())])[0]

    def padding(self) -> dict[str, int]:
        return {"input_ids": self.vocabulary.pad_id, "attention_mask": 0, "labels": IGNORED_LABEL}

    def admit(self, rows: Sequence[Row]) -> None:
        limit = self.recipe.max_tokens
        for row, ids in zip(rows, self.text_ids([row.text for row in rows]), strict=True):
            row.n_tokens = len(ids) + self.n_markers + self.n_codebooks * (row.n_frames or 0)
            if row.n_tokens > limit:
                detail = (
                    f"The row would have {row.n_tokens:,} tokens ({len(ids):,} of them text, the rest "
                    f"{row.duration_s:.2f} s of audio), and the limit is {limit:,}."
                )
                row.drop("raw_audio", Drop("too_many_tokens", detail, row.n_tokens, limit, "max_tokens"))
            elif self.vocabulary.count_reserved(ids):
                detail = "The transcript spells a special token, and this tokenizer cannot write it as text."
                row.drop("raw_audio", Drop("bad_row", detail, setting="tokenizer"))

    def audio_ids(self, codes: np.ndarray) -> np.ndarray:
        """(codebooks, frames) codes to (frames, codebooks) ids, which are interleaved once flattened."""
        ids = np.empty(codes.shape[::-1], np.int32)
        np.add(codes, self.offsets()[: len(codes), None], out=ids.T)
        return ids

    def frames(self, audio_ids: np.ndarray, codebooks: int | None = None) -> np.ndarray:
        """The whole frames of interleaved ids as (codebooks, frames) codes, in range or not."""
        width = codebooks or self.n_codebooks
        whole = audio_ids[: len(audio_ids) // width * width]
        return (whole.reshape(-1, width) - self.offsets()[:width]).T

    def codes(self, ids: Sequence[int] | np.ndarray, codebooks: int | None = None) -> np.ndarray:
        """The codes in a row or a model's output, up to the first frame that is not whole and in range."""
        codes = self.frames(self.audio_span(np.asarray(ids, np.int64).ravel()), codebooks)
        unfit = np.asarray(((codes < 0) | (codes >= self.codebook_size)).any(axis=0))
        return np.asarray(codes, np.int16)[:, : first(unfit)]

    def encoding(self, record: Record) -> np.ndarray:
        return self.codes(record["input_ids"])


def first(flags: np.ndarray) -> int:
    """The position of the first true flag, or their number."""
    return int(flags.argmax()) if flags.any() else len(flags)


def mismatches(found: np.ndarray, wanted: np.ndarray) -> int:
    """How many positions differ, counting those that only one has."""
    shared = min(len(found), len(wanted))
    return int(np.count_nonzero(found[:shared] != wanted[:shared])) + abs(len(found) - len(wanted))


def to_lists(arrays: Sequence[np.ndarray], dtype: type = np.int32) -> pa.ListArray:
    ends = np.cumsum([0, *map(len, arrays)], dtype=np.int32)
    values: np.ndarray = np.concatenate(arrays, dtype=dtype) if len(arrays) else np.empty(0, dtype)
    return pa.ListArray.from_arrays(ends, values)


def from_lists(column: pa.ChunkedArray) -> Iterator[np.ndarray]:
    """Each list as an array. A null list is empty and a null entry is -1, which no expectation accepts."""
    for chunk in column.chunks:
        values = chunk.values.fill_null(-1).to_numpy()
        for start, end in itertools.pairwise(chunk.offsets.to_pylist()):
            yield values[start:end]


def transpose(measurements: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in measurements] for name in (measurements[0] if measurements else ())}
