"""Lhotse manifests: cuts, or recordings with supervisions. Each supervision is a sample."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from speech_assets.blobs import is_url
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Audio, Drop, Rejected, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.fields import NO_TEXT, split_in
from speech_assets.sources.lines import bad_row
from speech_assets.sources.listing import base_name, find_files, is_file, list_folder, parent
from speech_assets.sources.paths import Locator, NamesPaths, refuse_command
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import JSON_ENDINGS, read_table

_EVERYTHING = Columns({})
_ROUNDING_S = 0.001
_ANCESTORS = 6


class _File(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any = None


class _Recording(msgspec.Struct):
    id: str
    sources: list[_File]
    duration: float
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: Annotated[float, msgspec.Meta(gt=0)]
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | int | None = None
    language: str | None = None
    gender: str | None = None
    custom: dict[str, Any] | None = None


class _Cut(msgspec.Struct):
    id: str
    start: float = 0.0
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None
    custom: dict[str, Any] | None = None
    tracks: Any = None


class Lhotse(NamesPaths):
    """A manifest whose name says `train`, `dev` or `test` is that split."""

    kind: str = "lhotse"
    path: Annotated[Location, PRIVATE]
    """A manifest of cuts, one of supervisions with its recordings beside it, or a folder of manifests."""

    def scan(self) -> Iterator[Sample]:
        manifests = find_manifests(self.path)
        if manifests["cuts"]:
            for name, path in manifests["cuts"]:
                yield from self._from_cuts(path, split_in(name))
            return
        if is_file(self.path):
            beside = [f"{parent(self.path)}/{name}" for name in list_folder(parent(self.path)).files]
            for kind, counterpart in (("recordings", "supervisions"), ("supervisions", "recordings")):
                found = [(base_name(p), p) for p in beside if not manifests[kind] and kind_of(p) == kind]
                twin = base_name(self.path).replace(counterpart, kind)
                manifests[kind] += [entry for entry in found if entry[0] == twin] or found
        if not manifests["recordings"] or not manifests["supervisions"]:
            raise SpeechAssetsError(
                f"{self.path} holds neither Lhotse cuts nor recordings with supervisions."
            )
        yield from self._from_supervisions(manifests)

    def _from_cuts(self, path: str, split: str | None) -> Iterator[Sample]:
        cuts = ((row, cut) for row, cut in _records(path, _Cut) if isinstance(cut, _Cut))
        locator = self._locator(path, ((row, cut.recording) for row, cut in cuts if cut.recording))
        for row, cut in _records(path, _Cut):
            if isinstance(cut, Sample):
                yield cut
            elif cut.tracks:
                yield Sample(cut.id, row.origin, drop=Drop("bad_row", "Mixed cuts are not read."))
            elif not cut.supervisions:
                yield Sample(cut.id, row.origin, split=split, drop=NO_TEXT)
            else:
                for supervision in cut.supervisions:
                    supervision.start = round(supervision.start + cut.start, 9)
                    supervision.custom = {**(cut.custom or {}), **(supervision.custom or {})}
                    yield _sample(supervision, row.origin, split, cut.recording, locator)

    def _from_supervisions(self, manifests: dict[str, list[tuple[str, str]]]) -> Iterator[Sample]:
        recordings: dict[str, tuple[_Recording, Locator]] = {}
        unused: dict[str, str] = {}
        for _, path in manifests["recordings"]:
            records = list(_records(path, _Recording))
            parsed = [(row, record) for row, record in records if isinstance(record, _Recording)]
            locator = self._locator(path, iter(parsed))
            yield from (record for _, record in records if isinstance(record, Sample))
            for row, recording in parsed:
                if recording.id in recordings and recordings[recording.id][0] != recording:
                    raise SpeechAssetsError(
                        f"{row.origin} is a second recording with the id `{recording.id}`."
                    )
                recordings[recording.id] = recording, locator
                unused[recording.id] = row.origin
        for name, path in manifests["supervisions"]:
            split = split_in(name)
            for row, supervision in _records(path, _Supervision):
                if isinstance(supervision, Sample):
                    yield supervision
                    continue
                unused.pop(supervision.recording_id, None)
                yield _sample(supervision, row.origin, split, *recordings.get(supervision.recording_id, ()))
        yield from (Sample(name, origin, drop=NO_TEXT) for name, origin in unused.items())

    def _locator(self, path: str, recordings: Iterator[tuple[Row, _Recording]]) -> Locator:
        """Lhotse's relative paths start where its recipe was run: usually some folders above the manifest."""
        written = {}
        for row, recording in recordings:
            for file in recording.sources:
                if file.type == "command":
                    raise refuse_command(row.origin)
                if file.type in ("file", "url") and isinstance(file.source, str):
                    written[file.source] = row.origin

        def paths(locator: Locator) -> Iterator[str]:
            for source, origin in written.items():
                with contextlib.suppress(Rejected):
                    yield locator.path(source, origin)

        nearest = locator = Locator(path, self.root, self.reroot)
        for _ in range(0 if self.root or is_url(path) else _ANCESTORS):
            if any(map(is_file, paths(locator))):
                return locator
            locator = Locator(path, parent(locator.root), self.reroot)
        nearest.require_some(paths(nearest))
        return nearest


def find_manifests(path: str) -> dict[str, list[tuple[str, str]]]:
    """The names and paths of the manifests of each kind."""
    manifests: dict[str, list[tuple[str, str]]] = {"cuts": [], "recordings": [], "supervisions": []}
    for name, file in find_files(path, JSON_ENDINGS):
        if kind := kind_of(file):
            manifests[kind].append((name, file))
    return manifests


def kind_of(path: str) -> str | None:
    """What a file is a manifest of, by its first record or, if that cannot be read, by its name."""
    if not path.lower().endswith(JSON_ENDINGS):
        return None
    try:
        fields = next((row.extra for row in read_table(path, _EVERYTHING) if not row.problem), {})
    except SpeechAssetsError:
        return next(
            (kind for kind in ("cuts", "recordings", "supervisions") if kind in base_name(path)), None
        )
    if "id" not in fields:
        return None
    if "supervisions" in fields or str(fields.get("type")).endswith("Cut"):
        return "cuts"
    if "sources" in fields:
        return "recordings"
    return "supervisions" if {"recording_id", "start", "duration"} <= fields.keys() else None


def _records(path: str, shape: type) -> Iterator[tuple[Row, Any]]:
    """Each record in the given shape, or the dropped sample that stands for it."""
    for row in read_table(path, _EVERYTHING):
        if row.problem:
            yield row, bad_row(row.origin, row.content, row.problem)
            continue
        try:
            yield row, msgspec.convert(row.extra, shape)
        except msgspec.ValidationError as error:
            yield (
                row,
                bad_row(row.origin, repr(row.extra), f"The record is not as Lhotse writes it: {error}."),
            )


def _sample(
    supervision: _Supervision,
    origin: str,
    split: str | None,
    recording: _Recording | None = None,
    locator: Locator | None = None,
) -> Sample:
    extra = {**(supervision.custom or {}), "language": supervision.language, "gender": supervision.gender}
    sample = Sample(
        supervision.id,
        origin,
        (supervision.text or "").strip(),
        speaker=None if supervision.speaker is None else str(supervision.speaker),
        split=split,
        unit=supervision.recording_id,
        extra={name: value for name, value in extra.items() if value is not None},
        drop=NO_TEXT if supervision.text is None else None,
    )
    try:
        if recording is None or locator is None:
            raise Rejected(Drop("missing_audio", f"There is no recording `{supervision.recording_id}`."))
        sample.audio = _audio(supervision, recording, locator, origin)
    except Rejected as rejected:
        sample.drop = rejected.drop
    return sample


def _audio(supervision: _Supervision, recording: _Recording, locator: Locator, origin: str) -> Audio:
    if any(transform.get("name") != "Resample" for transform in recording.transforms or ()):
        raise malformed("The recording is transformed as it is loaded, and transforms are not applied.")
    if supervision.start < -_ROUNDING_S:
        raise malformed("The supervision starts before its recording.")
    wanted = {supervision.channel} if isinstance(supervision.channel, int) else set(supervision.channel)
    file = next((file for file in recording.sources if wanted <= set(file.channels)), None)
    if file is None or len(wanted) not in (1, len(file.channels)):
        raise malformed("The supervision's channels are neither one channel nor all those of one file.")
    if file.type not in ("file", "url") or not isinstance(file.source, str):
        raise malformed(f"Audio of type `{file.type}` is not read; only files are.")
    blob = locator.blob(locator.path(file.source, origin))
    channel = None if len(wanted) == len(file.channels) else file.channels.index(min(wanted))
    if supervision.start < _ROUNDING_S and abs(supervision.duration - recording.duration) < _ROUNDING_S:
        return Audio(blob, channel=channel)
    return Audio(blob, max(0.0, supervision.start), supervision.duration, channel)
