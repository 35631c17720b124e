"""A folder of audio, with transcripts beside the files or in a `metadata.csv`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated

from msgspec.structs import replace
from pydantic import Field

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Blob, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources import manifest, webdataset
from speech_assets.sources.base import Source
from speech_assets.sources.fields import split_in
from speech_assets.sources.listing import (
    AUDIO_SUFFIXES,
    Listing,
    base_name,
    misnamed,
    parent,
    stem,
    suffix,
    walk,
)
from speech_assets.sources.manifest import ManifestRole, ManifestTable
from speech_assets.sources.members import TEXT_ENDINGS, Group
from speech_assets.sources.paths import Locator, short_names

METADATA = ("metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.parquet")
_SIDECAR = re.compile(rf"(.+?)\.({'|'.join(map(re.escape, (*TEXT_ENDINGS, 'json')))})", re.IGNORECASE)
_PAPERWORK = re.compile(r"readme|licen[cs]e|copying|notice|changelog|citation", re.IGNORECASE)


class Folder(Source):
    """A top folder named `train`, `dev` or `test` is a split."""

    kind: str = "folder"
    path: Annotated[Location, PRIVATE]
    columns: dict[ManifestRole, str | None] = Field(default_factory=dict)
    """The names in `metadata.csv` or the `.json` files for fields that are not recognized."""
    speaker_from_folder: bool = False
    """Takes the name of a clip's folder as its speaker."""
    id_folders: int = Field(0, ge=0)
    """How many of the audio's folders go into an id that is made from its name."""

    def scan(self) -> Iterator[Sample]:
        listings = list(walk(self.path))
        audio = {
            f"{at.path}/{name}" for at in listings for name in at.files if suffix(name) in AUDIO_SUFFIXES
        }
        if not audio:
            raise SpeechAssetsError(f"{self.path} holds no audio files.")
        columns = manifest.COLUMNS.renamed(self.columns)
        tables = [
            (ManifestTable(Locator(f"{listing.path}/{name}"), columns), listing)
            for listing in listings
            for name in [name for name in listing.files if name.lower() in METADATA][:1]
        ]
        listed: set[str] = set()
        for table, _ in tables:
            paths = table.audio_paths()
            table.locator.require_some(paths)
            listed |= paths
        unlisted = audio - listed
        groups = _paired([group for listing in listings for group in _groups(listing, unlisted, listed)])
        names = short_names([*listed, *(group.origin for group in groups)], self.id_folders)
        for table, listing in tables:
            for sample in table.samples(names, None):
                yield self._placed(sample, sample.audio.blob.path if sample.audio else f"{listing.path}/")
        yield from self._beside(groups, names)

    def _beside(self, groups: list[Group], names: Mapping[str, str]) -> Iterator[Sample]:
        columns = webdataset.COLUMNS.renamed(self.columns)
        # A lone text file is a transcript that lost its audio only if the clips have files of its kind.
        in_use = {ending for group in groups if group.audio() for ending in group.members}
        for group in groups:
            name = names[group.origin]
            if not in_use.isdisjoint(group.members):
                sample = misnamed(name, group.origin) or webdataset.group_sample(
                    replace(group, key=name), columns
                )
                if group.audio() or sample.text or "json" not in group.members:
                    yield self._placed(sample, group.origin)

    def _placed(self, sample: Sample, path: str) -> Sample:
        top, slash, _ = path.removeprefix(f"{self.path}/").partition("/")
        if slash and top:
            sample.split = sample.split or split_in(re.split(r"[-_.]", top)[0])
            if self.speaker_from_folder and not sample.drop:
                sample.speaker = sample.speaker or base_name(parent(path))
        return sample


def _groups(listing: Listing, unlisted: set[str], listed: set[str]) -> Iterator[Group]:
    """A group for each audio file that no table lists, and for each transcript with no audio."""
    sidecars: dict[str, dict[str, Blob]] = {}
    for name in listing.files:
        if match := _SIDECAR.fullmatch(name):
            sidecars.setdefault(match[1], {})[match[2].lower()] = Blob(f"{listing.path}/{name}")
    lone = dict(sidecars)
    for name in listing.files:
        path = f"{listing.path}/{name}"
        if path in unlisted or path in listed:
            lone.pop(name, None)
            lone.pop(stem(name), None)
        if path in unlisted:
            beside = sidecars.get(name) or sidecars.get(stem(name), {})
            yield Group(name, path, {**beside, suffix(name): Blob(path)})
    for name, members in lone.items():
        if not _PAPERWORK.match(name):
            yield Group(name, min(blob.path for blob in members.values()), members)


def _paired(groups: list[Group]) -> list[Group]:
    """Gives a clip with nothing beside it the transcript of its name elsewhere, as in `wav/` and `txt/`."""
    clips, lone = defaultdict(list), defaultdict(list)
    for group in groups:
        if not group.audio():
            lone[group.key].append(group)
        elif len(group.members) == 1:
            clips[stem(group.key)].append(group)
    taken = set()
    for name in clips.keys() & lone.keys():
        if len(clips[name]) == len(lone[name]) == 1:
            clips[name][0].members.update(lone[name][0].members)
            taken.add(lone[name][0].origin)
    return [group for group in groups if group.origin not in taken]


def transcribes(name: str) -> str | None:
    """The clip, without its suffix, that a file of this name would be the transcript of."""
    match = _SIDECAR.fullmatch(name)
    return match and (stem(match[1]) if suffix(match[1]) in AUDIO_SUFFIXES else match[1])
