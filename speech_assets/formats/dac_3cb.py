"""Parquet rows of `{text}<|audio_start|><|c1_X|><|c2_Y|><|c3_Z|>…<|audio_end|>`."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from speech_assets.formats.base import Expectation
from speech_assets.formats.prompts import (
    MaxTokens,
    PromptFormat,
    PromptRecipe,
    Tokenizer,
    first,
    from_lists,
    mismatches,
    transpose,
)
from speech_assets.rows import Row

START, END = "<|audio_start|>", "<|audio_end|>"


class Dac3cbRecipe(PromptRecipe):
    codec: str = "dac"
    codebooks: int | None = Field(3, ge=1)
    tokenizer: Tokenizer = "Qwen/Qwen3-0.6B"
    max_tokens: MaxTokens = 4096


class Dac3cb(PromptFormat):
    Recipe = Dac3cbRecipe
    title = "Speech as DAC tokens"
    card = "dac_3cb.md.j2"
    n_markers = 2
    columns: ClassVar = {
        "text": "The transcript.",
        "prompt": "The text, then the audio tokens between their two markers.",
        "input_ids": "The prompt's ids, with the codebooks interleaved frame by frame.",
        "input_ids_1cb": "The same with the first codebook only.",
        "input_ids_2cb": "The same with the first two codebooks.",
        "attention_mask": "All ones, as long as `input_ids`.",
        "labels": "A copy of `input_ids`.",
        "n_audio_frames": "How many codec frames the clip has.",
        "n_tokens": "The length of `input_ids`.",
    }
    checks: ClassVar = {
        "length_cap": "No row has more ids than `max_tokens`.",
        "codebook_ranges": "Each audio id lies in the range of the codebook whose position it has.",
        "attention_mask": "The mask is all ones, and as long as the ids.",
        "labels": "The labels equal the ids.",
        "counts": "`n_tokens` and `n_audio_frames` agree with the ids, which hold whole frames.",
        "thinned_columns": "The 1cb and 2cb columns are `input_ids` with the higher codebooks left out.",
        "plain_text": "No special or audio id stands in the text.",
        "prompt": "`prompt` spells the text and the audio ids.",
    }

    def added_tokens(self) -> list[str]:
        codes = range(self.codebook_size)
        return [
            START,
            END,
            *(f"<|c{book + 1}_{code}|>" for book in range(self.n_codebooks) for code in codes),
        ]

    def offsets(self) -> np.ndarray:
        return (
            self.vocabulary.base_size + 2 + self.codebook_size * np.arange(self.n_codebooks, dtype=np.int32)
        )

    def audio_span(self, ids: np.ndarray) -> np.ndarray:
        start = self.vocabulary.base_size
        audio = ids[first(ids == start) + 1 :] if start in ids else ids[first(ids > start) :]
        return audio[: first(audio == start + 1)]

    def opening_ids(self, text: str) -> np.ndarray:
        return np.append(super().opening_ids(text), self.vocabulary.base_size)

    @property
    def _thinned(self) -> dict[str, int]:
        return {f"input_ids_{books}cb": books for books in (1, 2) if books <= self.n_codebooks}

    @cached_property
    def _spellings(self) -> pa.Array:
        return pa.array(self.vocabulary.added, pa.string())

    def _prompts(self, texts: pa.Array, spans: Sequence[np.ndarray]) -> pa.Array:
        """Every piece is looked up at once. They then lie end to end, so a prompt is a stretch of them."""
        start, n_added = self.vocabulary.base_size, len(self._spellings)
        numbers = _rows(start + n_added + np.arange(len(texts))[:, None], start, spans)
        _, ends, content = (
            pa.concat_arrays([self._spellings, texts]).take(numbers.values.to_numpy() - start).buffers()
        )
        starts = np.frombuffer(ends, np.int32)[numbers.offsets.to_numpy()]
        return pa.StringArray.from_buffers(len(texts), pa.py_buffer(starts), content)

    def _spans(self, encodings: Sequence[np.ndarray], books: int) -> list[np.ndarray]:
        """Each clip's audio ids in its first codebooks. They are interleaved in one go."""
        if not encodings:
            return []
        ids = self.audio_ids(np.concatenate([codes[:books] for codes in encodings], axis=1)).ravel()
        ends = itertools.accumulate((books * codes.shape[1] for codes in encodings), initial=0)
        return [ids[start:end] for start, end in itertools.pairwise(ends)]

    def tokenize(self, rows: Sequence[Row], encodings: Sequence[np.ndarray]) -> pa.Table:
        texts = pa.array([row.text for row in rows], pa.string())
        text_ids, start = self.text_ids([row.text for row in rows]), self.vocabulary.base_size
        spans = self._spans(encodings, self.n_codebooks)
        ids = _rows(text_ids, start, spans)
        thinned = {n: _rows(text_ids, start, self._spans(encodings, k)) for n, k in self._thinned.items()}
        return pa.table(
            {
                "text": texts,
                "prompt": self._prompts(texts, spans),
                "input_ids": ids,
                **thinned,
                "attention_mask": pa.ListArray.from_arrays(ids.offsets, np.ones(len(ids.values), np.int8)),
                "labels": ids,
                "n_audio_frames": pa.array([codes.shape[1] for codes in encodings], pa.int32()),
                "n_tokens": ids.value_lengths(),
                **self.extra_columns(rows),
            }
        )

    def facts(self, table: pa.Table) -> dict[str, Any]:
        lists = {name: from_lists(table[name]) for name in ("attention_mask", "labels", *self._thinned)}
        counts = zip(table["n_tokens"].to_numpy(), table["n_audio_frames"].to_numpy(), strict=True)
        start, measured, spans = self.vocabulary.base_size, [], []
        for ids, (n_tokens, n_frames) in zip(from_lists(table["input_ids"]), counts, strict=True):
            row = {name: next(column) for name, column in lists.items()}
            text = ids[: first(ids == start)]
            spans.append(ids[len(text) + 1 : -1])
            codes = self.frames(spans[-1])
            thinned = {
                name: np.concatenate([text, [start], self.audio_ids(codes[:books]).ravel(), [start + 1]])
                for name, books in self._thinned.items()
            }
            measured.append(
                {
                    "n_ids": len(ids),
                    "lowest_code": codes.min() if codes.size else np.nan,
                    "highest_code": codes.max() if codes.size else np.nan,
                    "missing_end_marker": mismatches(ids[-1:], np.array([start + 1])),
                    "mask_mismatches": mismatches(row["attention_mask"], np.ones_like(ids)),
                    "label_mismatches": mismatches(row["labels"], ids),
                    "n_tokens_error": n_tokens - len(ids),
                    "n_audio_frames_error": n_frames - len(spans[-1]) / self.n_codebooks,
                    "thinned_mismatches": sum(mismatches(row[name], thinned[name]) for name in thinned),
                    "reserved_ids_in_text": self.vocabulary.count_reserved(text),
                }
            )
        added = [span.clip(start, start + len(self._spellings) - 1) for span in spans]
        spelled = self._prompts(table["text"].combine_chunks(), added)
        differs = pc.or_(pc.not_equal(table["prompt"], spelled), table["text"].is_null())
        return {**transpose(measured), "prompt_differs": differs.fill_null(True).to_numpy().astype(int)}

    def expectations(self) -> list[Expectation]:
        return [
            Expectation("length_cap", "n_ids", 1, self.recipe.max_tokens),
            Expectation("codebook_ranges", "lowest_code", 0, self.codebook_size - 1),
            Expectation("codebook_ranges", "highest_code", 0, self.codebook_size - 1),
            Expectation("codebook_ranges", "missing_end_marker"),
            Expectation("attention_mask", "mask_mismatches"),
            Expectation("labels", "label_mismatches"),
            Expectation("counts", "n_tokens_error"),
            Expectation("counts", "n_audio_frames_error"),
            Expectation("thinned_columns", "thinned_mismatches"),
            Expectation("plain_text", "reserved_ids_in_text"),
            Expectation("prompt", "prompt_differs"),
        ]


def _rows(texts: Iterable[np.ndarray], start: int, spans: Sequence[np.ndarray]) -> pa.ListArray:
    """Each text's ids, then its audio's between the two markers, of which `start` is the first."""
    opening, closing = np.array([[start], [start + 1]], np.int32)
    rows = [(text, opening, span, closing) for text, span in zip(texts, spans, strict=True)]
    ends = np.cumsum([0, *(sum(map(len, row)) for row in rows)], dtype=np.int32)
    values = np.concatenate([opening[:0], *itertools.chain.from_iterable(rows)], dtype=np.int32)
    return pa.ListArray.from_arrays(ends, values)
