"""Common Voice: a language's folder of TSVs, with the audio in `clips/`."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar

from pydantic import Field, field_validator

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Audio, Blob, Drop, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Credit, Source
from speech_assets.sources.delimited import Dialect
from speech_assets.sources.fields import split_in, split_name, to_sample
from speech_assets.sources.listing import (
    AUDIO_SUFFIXES,
    base_name,
    is_file,
    list_folder,
    parent,
    stem,
    suffix,
)
from speech_assets.sources.paths import spelt_plainly
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import read_table

COLUMNS = Columns(
    {
        "audio": ("path", "filename"),
        "text": ("sentence", "text"),
        "up_votes": ("up_votes",),
        "down_votes": ("down_votes",),
        "speaker": ("client_id",),
        "language": ("locale",),
    },
    required=("audio", "text", "up_votes", "down_votes"),
)
# The first of these groups that has any rows in a folder is read.
TABLE_GROUPS = (
    ("train.tsv", "dev.tsv", "test.tsv"),
    ("validated.tsv",),
    ("other.tsv",),
    ("invalidated.tsv",),
)
_ONE_LINE_A_ROW = Dialect(multiline=False)


class CommonVoice(Source):
    kind: str = "common_voice"
    path: Annotated[tuple[Location, ...], PRIVATE] = Field(min_length=1)
    """A language's folder or one TSV in it, or a list of them, such as a release and its deltas."""
    splits: dict[str, str] = Field(default_factory=dict)
    """The TSV of each split, such as `{train: validated.tsv}`."""
    min_up_votes: int = Field(3, ge=0)
    max_down_votes: int | None = Field(0, ge=0)
    """Null allows any number."""

    corpus: ClassVar[Credit] = Credit("Common Voice", "cc0-1.0", "Mozilla and the Common Voice contributors")

    @field_validator("path", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    def scan(self) -> Iterator[Sample]:
        for location in dict.fromkeys(self.path):
            for table, split in self._tables(location):
                finish = partial(self._finish, f"{parent(table)}/clips", split)
                for row in read_table(table, COLUMNS, _ONE_LINE_A_ROW):
                    yield to_sample(row, finish)

    def _tables(self, location: str) -> list[tuple[str, str | None]]:
        if is_file(location):
            return [(location, _split_of(base_name(location)))]
        listing = list_folder(location)
        if self.splits:
            chosen = [(name, split) for split, name in self.splits.items()]
            found = [(f"{location}/{name}", split_name(split)) for name, split in chosen]
            if absent := [table for table, _ in found if not is_file(table)]:
                raise SpeechAssetsError(f"There is no file at {absent[0]}, which `splits` names.")
            return found
        for group in TABLE_GROUPS:
            found = [(f"{location}/{name}", _split_of(name)) for name in group if name in listing.files]
            if any(next(read_table(table, COLUMNS, _ONE_LINE_A_ROW), None) for table, _ in found):
                return found
        inside = (
            f", such as {listing.folders[0]}/" if listing.folders and "clips" not in listing.folders else ""
        )
        raise SpeechAssetsError(
            f"{location} has no train.tsv or validated.tsv with rows; `path` is a language's folder{inside}."
        )

    def _finish(self, clips: str, split: str | None, row: Row, sample: Sample) -> None:
        sample.split = split
        if not (written := row.text("audio")):
            raise malformed("The row names no audio file.")
        name = base_name(spelt_plainly(written))
        name = name if suffix(name) in AUDIO_SUFFIXES else f"{name}.mp3"
        sample.id = stem(name)
        sample.audio = Audio(Blob(f"{clips}/{name}"))
        up, down = row.number("up_votes"), row.number("down_votes")
        if up is None or down is None:
            raise malformed("The row has no count of votes.")
        sample.extra.update(up_votes=up, down_votes=down)
        votes = f"The clip has {up:g} up and {down:g} down votes"
        if up < self.min_up_votes:
            detail = f"{votes}, and needs at least {self.min_up_votes} up."
            sample.drop = Drop("votes", detail, up, self.min_up_votes, "min_up_votes")
        elif self.max_down_votes is not None and down > self.max_down_votes:
            detail = f"{votes}, and may have at most {self.max_down_votes} down."
            sample.drop = Drop("votes", detail, down, self.max_down_votes, "max_down_votes")


def _split_of(table_name: str) -> str:
    return split_in(table_name) or "train"
