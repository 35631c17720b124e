"""LibriSpeech: `<subset>/<speaker>/<chapter>/`, holding FLACs and one `.trans.txt`."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Audio, Blob, Drop, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Credit, Source
from speech_assets.sources.lines import NOT_UTF8, bad_row, is_text, read_lines
from speech_assets.sources.listing import AUDIO_SUFFIXES, Listing, misnamed, printable, walk

TRANSCRIPTS = ".trans.txt"
_SUBSET = re.compile(r"(?:^|/)(train|dev|test)(?:-[^/]*)?/[^/]+/[^/]+$")
_NO_TEXT = Drop("missing_text", "No line of the chapter's transcript names this audio.")
_RANK = {ending: rank for rank, ending in enumerate(AUDIO_SUFFIXES)}


class LibriSpeech(Source):
    """Chapters in `train-*` are the train split, in `dev-*` validation, and in `test-*` test."""

    kind: str = "librispeech"
    path: Annotated[Location, PRIVATE]
    """The corpus's root, one subset, one speaker or one chapter."""

    corpus: ClassVar[Credit] = Credit(
        "LibriSpeech",
        "cc-by-4.0",
        "Vassil Panayotov, Guoguo Chen, Daniel Povey and Sanjeev Khudanpur",
        "en",
    )

    def scan(self) -> Iterator[Sample]:
        has_transcripts = False
        for listing in walk(self.path):
            transcripts = [name for name in listing.files if name.endswith(TRANSCRIPTS)]
            has_transcripts |= bool(transcripts)
            yield from _chapter(listing, transcripts)
        if not has_transcripts:
            raise SpeechAssetsError(f"{self.path} is not LibriSpeech: it holds no *{TRANSCRIPTS} file.")


def _chapter(listing: Listing, transcripts: list[str]) -> Iterator[Sample]:
    folder = listing.path
    subset = _SUBSET.search(folder)
    split = subset and subset[1].replace("dev", "validation")
    endings: dict[str, str] = {}
    for name in listing.files:
        clip, _, ending = name.rpartition(".")
        rank = _RANK.get(ending.lower())
        if rank is not None and (clip not in endings or rank < _RANK[endings[clip].lower()]):
            endings[clip] = ending

    def sample(clip: str, origin: str, text: str, drop: Drop | None = None) -> Sample:
        path = f"{folder}/{clip}.{endings.get(clip, 'flac')}"
        parts = clip.split("-")
        extra: dict[str, Any] = {"language": "en"}
        if len(parts) == 3 and parts[1].isdecimal() and len(parts[1]) < 19:
            extra["episode_id"] = int(parts[1])
        speaker = parts[0] if len(parts) == 3 else None
        return misnamed(clip, path) or Sample(
            clip, origin, text, Audio(Blob(path)), speaker=speaker, split=split, extra=extra, drop=drop
        )

    named = set()
    for transcript in transcripts:
        path = f"{folder}/{transcript}"
        shown = printable(path)
        for number, line in read_lines(path):
            if not (words := line.split(None, 1)):
                continue
            clip, origin = words[0], f"{shown}:{number}"
            named.add(clip)
            if not is_text(line):
                yield bad_row(origin, line, NOT_UTF8)
            elif "/" in clip:
                yield bad_row(origin, line, "The line does not start with a clip's id.")
            else:
                yield sample(clip, origin, words[1].strip() if len(words) > 1 else "")
    for clip, ending in endings.items():
        if clip not in named:
            yield sample(clip, f"{folder}/{clip}.{ending}", "", _NO_TEXT)
