"""LJ Speech, and the many voices laid out like it: `metadata.csv` beside `wavs/`."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from speech_assets.sample import Audio, Blob, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Credit, Source
from speech_assets.sources.delimited import Dialect
from speech_assets.sources.fields import NAMES, NO_TEXT, to_sample
from speech_assets.sources.listing import (
    AUDIO_SUFFIXES,
    base_name,
    is_file,
    list_folder,
    misnamed,
    parent,
    stem,
    suffix,
)
from speech_assets.sources.paths import spelt_plainly
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import read_table

COLUMNS = Columns(
    {
        "id": ("id",),
        "text": NAMES["text"],
        "normalized": ("normalized", "normalized_transcription", "normalized_text"),
    },
    required=("id", "text"),
)
DIALECT = Dialect(("id", "text", "normalized"), separator="|", quotes=False, multiline=False)


class LJSpeech(Source):
    kind: str = "ljspeech"
    path: Annotated[Location, PRIVATE]
    """The folder, or its table."""
    normalized: bool = True
    """Whether to take the third column, which spells out numbers, where a line has one."""
    speaker: str = "LJ"
    language: str = "en"

    corpus: ClassVar[Credit] = Credit(
        "LJ Speech (public domain)", "other", "Keith Ito and Linda Johnson", "en"
    )

    def scan(self) -> Iterator[Sample]:
        table = self.path if is_file(self.path) else f"{self.path}/metadata.csv"
        listing = list_folder(parent(table))
        if folder := next((name for name in ("wavs", "wav") if name in listing.folders), None):
            listing = list_folder(f"{listing.path}/{folder}")
        files = {stem(name): name for name in listing.files if suffix(name) in AUDIO_SUFFIXES}
        unnamed = dict(files)

        def finish(row: Row, sample: Sample) -> None:
            if not sample.id:
                raise malformed("The line does not start with a clip's id.")
            name = base_name(spelt_plainly(sample.id))
            sample.id = stem(name) if suffix(name) in AUDIO_SUFFIXES else name
            unnamed.pop(sample.id, None)
            sample.audio = Audio(Blob(f"{listing.path}/{files.get(sample.id, sample.id + '.wav')}"))
            sample.text = (self.normalized and row.text("normalized")) or sample.text
            sample.speaker = self.speaker
            sample.extra["language"] = self.language

        for row in read_table(table, COLUMNS, DIALECT):
            yield to_sample(row, finish)
        if base_name(table) == "metadata.csv":  # any other table may be meant as a subset
            for clip, name in unnamed.items():
                path = f"{listing.path}/{name}"
                yield misnamed(clip, path) or Sample(clip, path, audio=Audio(Blob(path)), drop=NO_TEXT)

    def credit(self) -> Credit:
        return super().credit()._replace(language=self.language)
