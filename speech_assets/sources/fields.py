"""What corpora call a sample's fields, and how a row becomes a sample."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

from speech_assets.sample import Drop, Rejected, Sample
from speech_assets.sources.lines import bad_row
from speech_assets.sources.rows import Row, cell_value

Role = Literal["id", "text", "speaker", "split", "language", "episode_id"]

NAMES: dict[str, tuple[str, ...]] = {
    "id": ("id", "utt_id", "utterance_id", "sample_id"),
    "text": ("text", "transcript", "transcription", "sentence", "normalized_text", "text_normalized"),
    "speaker": ("speaker", "speaker_id", "spk_id", "client_id", "speaker_name"),
    "split": ("split",),
    "language": ("language", "lang", "locale"),
    "episode_id": ("episode_id", "chapter_id"),
}
AUDIO_NAMES = ("audio", "audio_filepath", "audio_path", "audio_file", "wav", "wav_path", "wav_filename")
NO_TEXT = Drop("missing_text", "The audio has no transcript.")

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@functools.lru_cache(maxsize=64)
def split_name(name: str | None) -> str | None:
    """A split's name as releases spell it, safe in a file name: `Dev` is `validation`."""
    name = re.sub(r"\W+", "_", (name or "").lower()).strip("_")[:64]
    return _SPLITS.get(name, name) or None


def split_in(name: str) -> str | None:
    """The split that a path within a corpus names, such as `data/train-00000-of-00002.parquet`."""
    return next((_SPLITS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLITS), None)


def to_sample(row: Row, finish: Callable[[Row, Sample], None], sample_id: str = "") -> Sample:
    """A row's sample. `finish` adds what is particular to the layout, and may raise `Rejected`."""
    sample = Sample(sample_id, row.origin, extra=row.extra)
    try:
        if row.problem:
            raise Rejected(Drop("bad_row", row.problem))
        sample.id = row.text("id") or sample_id
        sample.text = row.text("text") or ""
        sample.speaker = row.text("speaker") or None
        sample.split = split_name(row.text("split"))
        sample.extra.update(_known_extras(row.text("language"), row.text("episode_id")))
        finish(row, sample)
        if row.fields.get("text") is None:
            sample.drop = sample.drop or NO_TEXT
    except Rejected as rejected:
        sample.drop = rejected.drop
    if not sample.id:
        sample.id = bad_row(row.origin, row.content or repr(row.fields), "").id
    return sample


@functools.lru_cache(maxsize=64)  # neighbouring rows mostly share both
def _known_extras(language: str | None, episode: str | None) -> Mapping[str, Any]:
    known = {"language": language, "episode_id": cell_value(episode or "", None)}
    return {name: value for name, value in known.items() if value not in (None, "")}
