"""A table with a row for each clip: CSV, TSV, JSON Lines (NeMo's too) or Parquet."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Audio, Rejected, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.fields import AUDIO_NAMES, NAMES, Role, split_name, to_sample
from speech_assets.sources.listing import is_file, list_folder
from speech_assets.sources.paths import Locator, NamesPaths, short_names
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import TABLE_ENDINGS, read_table

ManifestRole = Literal[Role, "audio", "offset", "duration", "end", "channel"]

COLUMNS = Columns(
    {
        "audio": (*AUDIO_NAMES, "file_name", "path", "file", "file_path"),
        **NAMES,
        "offset": ("offset", "start", "start_time"),
        "duration": ("duration",),
        "end": ("end", "end_time"),
        "channel": ("channel",),
    },
    required=("audio", "text"),
)
_MAX_TIME_S = 1e7


class Manifest(NamesPaths):
    """A row with an offset is a segment of its file. A duration alone only describes the file."""

    kind: str = "manifest"
    path: Annotated[Location, PRIVATE]
    """The table."""
    columns: dict[ManifestRole, str | None] = Field(default_factory=dict)
    """The table's names for columns that are not recognized, such as `{text: words}`."""
    split: str | None = None
    """The split of rows that name none."""
    id_folders: int = Field(0, ge=0)
    """How many of the audio's folders go into an id that is made from its name."""

    def scan(self) -> Iterator[Sample]:
        if not is_file(self.path):
            tables = [name for name in list_folder(self.path).files if name.lower().endswith(TABLE_ENDINGS)]
            example = f", such as {tables[0]}" if tables else ""
            raise SpeechAssetsError(f"{self.path} is a folder; a manifest's `path` is its table{example}.")
        table = ManifestTable(Locator(self.path, self.root, self.reroot), COLUMNS.renamed(self.columns))
        paths = table.audio_paths()
        table.locator.require_some(paths)
        yield from table.samples(short_names(paths, self.id_folders), split_name(self.split))


class ManifestTable:
    """Reads a manifest twice: for its files, whose ids depend on each other, and then for its samples."""

    def __init__(self, locator: Locator, columns: Columns) -> None:
        self.locator = locator
        self.columns = columns

    def audio_paths(self) -> set[str]:
        paths = set()
        for row in read_table(self.locator.table, self.columns):
            with contextlib.suppress(Rejected):
                paths.add(self._audio_path(row))
        return paths

    def samples(self, names: Mapping[str, str], split: str | None) -> Iterator[Sample]:
        def finish(row: Row, sample: Sample) -> None:
            path = self._audio_path(row)
            if path not in names:
                raise SpeechAssetsError(f"{self.locator.table} changed while it was being read.")
            own_id, sample.id = sample.id, sample.id or names[path]
            sample.split = sample.split or split
            start_s, duration_s = _span(row, sample)
            channel = _channel(row, sample)
            if start_s or duration_s is not None or channel is not None:
                sample.unit = names[path]
            if not own_id:
                sample.id += f"_ch{channel}" if channel is not None else ""
                sample.id += f"_{round(start_s * 1000):08d}" if start_s else ""
            sample.audio = Audio(self.locator.blob(path), start_s, duration_s, channel)

        for row in read_table(self.locator.table, self.columns):
            yield to_sample(row, finish)

    def _audio_path(self, row: Row) -> str:
        if isinstance(cell := row.fields.get("audio"), dict):  # as `datasets` exports an audio column
            if cell.get("bytes"):
                raise SpeechAssetsError(f"{row.origin} holds audio itself; read it as `kind: huggingface`.")
            row.fields["audio"] = cell.get("path")
        if not (written := row.text("audio")):
            raise malformed("The row names no audio file.")
        return self.locator.path(written, row.origin)


def _span(row: Row, sample: Sample) -> tuple[float, float | None]:
    start_s, end_s = row.number("offset"), row.number("end")
    if "offset" not in row.fields and end_s is None:
        with contextlib.suppress(Rejected):
            if (stated_s := row.number("duration")) is not None:
                sample.extra["duration"] = stated_s
        return 0.0, None
    start_s, duration_s = start_s or 0, row.number("duration")
    if duration_s is not None:
        sample.extra["duration"] = duration_s
    elif end_s is not None:
        duration_s = round(end_s - start_s, 9)
    if not 0 <= start_s < _MAX_TIME_S or (duration_s is not None and duration_s <= 0):
        raise malformed("A segment must start at 0 s or later, within 100 days, and end after it starts.")
    return float(start_s), None if duration_s is None else float(duration_s)


def _channel(row: Row, sample: Sample) -> int | None:
    """A small whole number picks a channel. Anything else, such as a broadcaster's name, is only carried."""
    text = row.text("channel")
    if text and text.isdecimal() and len(text) <= 2:
        return int(text)
    if text:
        sample.extra["channel"] = text
    return None
