"""A Hugging Face dataset in Parquet with an audio column, on the Hub or on disk."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Audio, Blob, Drop, Rejected, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Credit, Source
from speech_assets.sources.fields import AUDIO_NAMES, NAMES, Role, split_in, to_sample
from speech_assets.sources.listing import base_name, find_files, stem
from speech_assets.sources.paths import Locator, spelt_plainly
from speech_assets.sources.rows import Columns, Row
from speech_assets.sources.tables import DamagedTable, open_parquet, read_table

COLUMNS = Columns({"audio": (*AUDIO_NAMES, "speech", "flac", "mp3"), **NAMES}, required=("audio", "text"))


class HuggingFace(Source):
    """A sample's id is its `id` column, or else its audio's name, or else its file and row."""

    kind: str = "huggingface"
    path: Annotated[Location | None, PRIVATE] = None
    """A Parquet file, or a folder with such files anywhere below it."""
    repo: str | None = None
    """In place of `path`: a dataset on the Hub, as `owner/name` or `owner/name@revision`."""
    files: str = "*"
    """Which Parquet files to read, such as `clean/train*` for a split of one configuration."""
    columns: dict[Literal[Role, "audio"], str | None] = Field(default_factory=dict)
    """The dataset's names for columns that are not recognized, such as `{text: raw_text}`."""
    prefix_ids: bool = False
    """Puts the file's name before each id, for datasets whose ids start again in every file."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.repo is None):
            raise ValueError("give either `path`, for Parquet files, or `repo`, for a dataset on the Hub")
        return self

    def scan(self) -> Iterator[Sample | Archive]:
        found = find_files(self.path or self._download(), (".parquet",))
        if not (chosen := [(name, path) for name, path in found if fnmatchcase(name, self.files)]):
            hint = f" that matches `{self.files}`; one is {found[0][0]}" if found else ""
            raise SpeechAssetsError(f"{self.path or self.repo} has no Parquet file{hint}.")
        columns = COLUMNS.renamed(self.columns)
        for name, path in chosen:
            try:
                with open_parquet(path) as table:
                    columns.check(path, table.schema_arrow.names)
                    archive = Archive(name, path, max(1, table.metadata.num_rows))
            except DamagedTable:
                yield _damaged(name, path, 0)
            else:
                yield archive

    def unpack(self, archive: Archive) -> Iterator[Sample]:
        columns = COLUMNS.renamed(self.columns)
        with open_parquet(archive.path) as table:
            roles = columns.roles(table.schema_arrow.names)
        column = next(name for name, role in roles.items() if role == "audio")
        locator, split = Locator(archive.path), split_in(archive.name)
        samples: list[tuple[Sample, str]] = []
        damage = []
        try:
            for index, row in enumerate(read_table(archive.path, columns)):
                finish = partial(_finish, Blob(archive.path, column=column, row=index), locator)
                place = f"{stem(archive.name)}/{index}"
                samples.append((to_sample(row, finish, place), _audio_name(row)))
        except DamagedTable:
            damage.append(_damaged(archive.name, archive.path, len(samples)))
        counts = Counter(name for _, name in samples)
        for index, (sample, name) in enumerate(samples):
            place = f"{stem(archive.name)}/{index}"
            if sample.id == place and name and counts[name] == 1:
                sample.id = name
            if self.prefix_ids and sample.id != place:
                sample.id = f"{stem(archive.name)}/{sample.id}"
            sample.split = sample.split or split
            yield sample
        yield from damage

    def is_traceable(self) -> bool:
        return self.repo is None

    def credit(self) -> Credit:
        return super().credit()._replace(name=self.title or self.repo or self.corpus.name)

    def _download(self) -> str:
        """Brings the Hub's cache up to date, and returns the dataset's folder in it."""
        from huggingface_hub import snapshot_download

        repo, _, revision = (self.repo or "").partition("@")
        pattern = self.files if self.files.endswith(".parquet") else f"{self.files}*.parquet"
        try:
            return snapshot_download(
                repo, repo_type="dataset", revision=revision or None, allow_patterns=pattern
            )
        except Exception as error:  # the client's errors share no base class
            cause = str(error).strip().partition("\n")[0]
            raise SpeechAssetsError(f"The dataset {self.repo} could not be fetched: {cause}") from error


def _finish(cell_blob: Blob, locator: Locator, row: Row, sample: Sample) -> None:
    cell = row.fields["audio"]
    if isinstance(cell, dict):
        if "array" in cell:
            raise SpeechAssetsError(
                f"{row.origin} holds samples, not an audio file; cast the column to `datasets.Audio`."
            )
        cell = cell.get("path") if cell.get("bytes") is None else cell["bytes"]
    if isinstance(cell, bytes):
        sample.audio = Audio(cell_blob)
    elif isinstance(cell, str) and cell:
        sample.audio = Audio(Blob(locator.path(cell, row.origin)))
    else:
        raise Rejected(Drop("missing_audio", "The row's audio cell is empty."))


def _audio_name(row: Row) -> str:
    cell = row.fields.get("audio")
    path = cell.get("path") if isinstance(cell, dict) else cell
    return stem(base_name(spelt_plainly(path))) if isinstance(path, str) and path else ""


def _damaged(name: str, path: str, n_whole_rows: int) -> Sample:
    drop = Drop("truncated_archive", f"The Parquet file cannot be read from row {n_whole_rows:,} on.")
    return Sample(f"{name}:damaged", path, drop=drop)
