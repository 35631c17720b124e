"""Parquet rows of `text: {sentence}\\nsound: ` and EnCodec tokens, padded to one length."""

import unicodedata
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from speech_assets.formats.base import Expectation
from speech_assets.formats.prompts import (
    IGNORED_LABEL,
    MaxTokens,
    PromptFormat,
    PromptRecipe,
    Tokenizer,
    first,
    from_lists,
    mismatches,
    to_lists,
    transpose,
)
from speech_assets.rows import Row

CODEBOOKS_BY_KBPS = {1.5: 2, 3: 4, 6: 8, 12: 16, 24: 32}
SENTENCE_ENDS = frozenset(".?!…‼⁇⁈⁉。｡．？！؟۔।॥։՜՞።፧။។៕།᙮᠃꓿꯫᱾\N{GREEK QUESTION MARK}")


def clean_sentence(sentence: str) -> str:
    """Strips one pair of enclosing double quotes, and adds a full stop to a sentence with no ending."""
    if len(sentence) > 1 and sentence[0] == sentence[-1] == '"' and _enclosed(sentence[1:-1]):
        sentence = sentence[1:-1].strip()
    return sentence if not sentence or sentence[-1] in SENTENCE_ENDS else sentence + "."


def _enclosed(inner: str) -> bool:
    """False for `"Yes," he said, "no."`, where the first quote is closed before the last."""
    before, quote, _ = inner.partition('"')
    return not quote or not before or before[-1].isspace() or unicodedata.category(before[-1]) in ("Ps", "Pd")


class CommonVoiceEncodecRecipe(PromptRecipe):
    codec: str = "encodec"
    codebooks: int | None = Field(2, ge=1)
    bandwidth: float | None = Field(None, exclude=True)
    """In kbps: another way to give `codebooks`."""
    trim: bool = True
    partition_size: int = Field(4096, ge=1, le=100_000)
    tokenizer: Tokenizer = "openai-community/gpt2"
    max_tokens: MaxTokens = 1024
    template: str = "text: {sentence}\nsound: "
    clean_sentences: bool = True
    mask_padding: bool = False

    @model_validator(mode="before")
    @classmethod
    def _bandwidth_as_codebooks(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("bandwidth") is None:
            return values
        codebooks = next((n for kbps, n in CODEBOOKS_BY_KBPS.items() if kbps == values["bandwidth"]), None)
        if codebooks is None:
            raise ValueError("`bandwidth` is in kbps: 1.5, 3, 6, 12 or 24")
        if values.get("codebooks", codebooks) != codebooks:
            raise ValueError(f"that `bandwidth` means {codebooks} codebooks, which `codebooks` contradicts")
        return {**values, "codebooks": codebooks}

    @field_validator("template")
    @classmethod
    def _has_sentence(cls, template: str) -> str:
        if "{sentence}" not in template:
            raise ValueError("it must hold {sentence}")
        return template


class CommonVoiceEncodec(PromptFormat):
    Recipe = CommonVoiceEncodecRecipe
    recipe: CommonVoiceEncodecRecipe
    title = "Speech as EnCodec tokens"
    card = "common_voice_encodec.md.j2"
    columns: ClassVar = {
        "input_ids": "The text prompt, the audio tokens frame by frame, then the end token as padding.",
        "attention_mask": "1 on text and audio, 0 on padding.",
        "labels": "A copy of `input_ids`; with `mask_padding`, -100 after the first end token.",
    }
    checks: ClassVar = {
        "length_cap": "Every row is exactly `max_tokens` long.",
        "attention_mask": "The mask is ones and then zeros, and the zeros are exactly on the padding.",
        "codebook_ranges": "Every id between the text and the padding is an audio id.",
        "whole_frames": "The audio ids make at least one frame, and no partial one.",
        "labels": "The labels equal the ids, except where `mask_padding` hides padding.",
        "plain_text": "No special id stands in the text.",
    }

    def added_tokens(self) -> list[str]:
        return [f"audio_token_{code}" for code in range(self.codebook_size)]

    def offsets(self) -> np.ndarray:
        return np.full(self.n_codebooks, self.vocabulary.base_size, np.int32)

    def audio_span(self, ids: np.ndarray) -> np.ndarray:
        return ids[first(ids >= self.vocabulary.base_size) :]

    def prepare_text(self, text: str) -> str:
        return clean_sentence(text) if self.recipe.clean_sentences else text

    def text_prompt(self, text: str) -> str:
        return self.recipe.template.replace("{sentence}", text)

    def _labels(self, ids: np.ndarray, n_real: int) -> np.ndarray:
        """By position, since padding and the end token that a model must learn are one id."""
        if not self.recipe.mask_padding:
            return ids
        return np.where(np.arange(len(ids)) <= n_real, ids, IGNORED_LABEL)

    def tokenize(self, rows: Sequence[Row], encodings: Sequence[np.ndarray]) -> pa.Table:
        length = self.recipe.max_tokens
        ids, masks, labels = [], [], []
        for text, codes in zip(self.text_ids([row.text for row in rows]), encodings, strict=True):
            n_real = len(text) + codes.size
            padding = np.full(max(0, length - n_real), self.vocabulary.end_id, np.int32)
            ids.append(np.concatenate([text, self.audio_ids(codes).ravel(), padding]))
            masks.append(np.arange(length) < n_real)
            labels.append(self._labels(ids[-1], n_real))
        columns = {"input_ids": to_lists(ids), "attention_mask": to_lists(masks, np.int8)}
        return pa.table({**columns, "labels": to_lists(labels), **self.extra_columns(rows)})

    def facts(self, table: pa.Table) -> dict[str, Any]:
        base_size, measured = self.vocabulary.base_size, []
        for ids, mask, labels in zip(*(from_lists(table[name]) for name in self.columns), strict=True):
            n_real = len(ids) - first(ids[::-1] != self.vocabulary.end_id)
            n_text = first(ids[:n_real] >= base_size)
            codes = ids[n_text:n_real] - base_size
            measured.append(
                {
                    "n_ids": len(ids),
                    "mask_mismatches": mismatches(mask, np.arange(len(ids)) < n_real),
                    "lowest_code": codes.min() if codes.size else np.nan,
                    "highest_code": codes.max() if codes.size else np.nan,
                    "n_frames": len(codes) // self.n_codebooks,
                    "ids_past_last_frame": len(codes) % self.n_codebooks,
                    "label_mismatches": mismatches(labels, self._labels(ids, n_real)),
                    "reserved_ids_in_text": self.vocabulary.count_reserved(ids[:n_text]),
                }
            )
        return transpose(measured)

    def expectations(self) -> list[Expectation]:
        return [
            Expectation("length_cap", "n_ids", self.recipe.max_tokens, self.recipe.max_tokens),
            Expectation("attention_mask", "mask_mismatches"),
            Expectation("codebook_ranges", "lowest_code", 0, self.codebook_size - 1),
            Expectation("codebook_ranges", "highest_code", 0, self.codebook_size - 1),
            Expectation("whole_frames", "n_frames", 1, None),
            Expectation("whole_frames", "ids_past_last_frame"),
            Expectation("labels", "label_mismatches"),
            Expectation("plain_text", "reserved_ids_in_text"),
        ]
