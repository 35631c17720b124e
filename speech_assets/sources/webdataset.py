"""Tars of audio, each clip with a `.json` or `.txt` of the same key, as Emilia ships."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Audio, Drop, Rejected, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Source
from speech_assets.sources.fields import NAMES, Role, split_in, to_sample
from speech_assets.sources.listing import stem
from speech_assets.sources.members import Group
from speech_assets.sources.rows import Columns, Row
from speech_assets.sources.tars import list_tars, walk_tar

COLUMNS = Columns(NAMES)


class WebDataset(Source):
    """A sample's id is its record's `id`, or else its key."""

    kind: str = "webdataset"
    path: Annotated[Location, PRIVATE]
    """A tar, or a folder with tars anywhere below it."""
    columns: dict[Role, str | None] = Field(default_factory=dict)
    """The records' names for fields that are not recognized, such as `{text: words}`."""
    audio_member: str | None = None
    """Which member is the audio where a sample has several, such as `clean.wav`."""
    prefix_ids: bool = False
    """Puts the tar's name before each id, for corpora whose keys start again in every tar."""

    def scan(self) -> Iterator[Archive]:
        if not (tars := list_tars(self.path)):
            raise SpeechAssetsError(f"{self.path} holds no .tar file.")
        yield from tars

    def unpack(self, archive: Archive) -> Iterator[Sample]:
        columns = COLUMNS.renamed(self.columns)
        split = split_in(archive.name)
        for group in walk_tar(archive):
            sample = group_sample(group, columns, self.audio_member)
            sample.split = sample.split or split
            if self.prefix_ids:
                sample.id = f"{stem(archive.name)}/{sample.id}"
            yield sample


def group_sample(group: Group, columns: Columns, audio_member: str | None = None) -> Sample:
    """The sample of a recording and the files beside it. A text file wins over the record's text."""
    if group.damage:
        return Sample(group.key, group.origin, drop=group.damage)

    def finish(row: Row, sample: Sample) -> None:
        blob = group.members.get(audio_member.lower().lstrip(".")) if audio_member else group.audio()
        sample.audio = Audio(blob) if blob else None
        if (text := group.text()) is not None:
            sample.text = row.fields["text"] = text
        if blob is None:
            raise Rejected(Drop("missing_audio", "The transcript has no audio beside it."))

    return to_sample(group.row(columns), finish, group.key)
