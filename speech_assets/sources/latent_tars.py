"""Tars of DAC-VAE latents: `{key}.npy`, `{key}.json` with text and scores, and perhaps `{key}.ref.npy`."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import msgspec
from pydantic import Field

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Drop, Rejected, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources import latents, scores
from speech_assets.sources.base import Source
from speech_assets.sources.fields import NAMES, Role, split_in, to_sample
from speech_assets.sources.listing import stem
from speech_assets.sources.members import Group
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tar_records import Records
from speech_assets.sources.tars import list_tars, walk_tar

TAR_WEIGHT = 16
"""Reading a tar's JSON takes about as long as finding and decoding this many clips."""
FOUND = "__latents__"
"""Where a sample's `extra` has its `Found`."""
LARGEST_NUMBER = 1e9
_NUMBERS = int, float
COLUMNS = Columns(
    {
        **NAMES,
        scores.FIELD: (scores.FIELD,),
        "caption": ("caption",),
        "target_duration": ("target_duration",),
        "context_duration": ("context_duration",),
        "latent_frames": ("latent_frames",),
        "ref_latent_frames": ("ref_latent_frames",),
        "latent_dim": ("latent_dim",),
        "ref_id": ("ref_id", "reference_id", "context_id", "ref_key"),
    }
)


class Found(msgspec.Struct, array_like=True, gc=False):
    """What a tar's headers and JSON say of a sample. Its latents have not been read."""

    tar: str
    stamp: str | None
    offset: int
    size: int
    frames: int
    seconds: float
    scores: bytes | None
    caption: str | None
    ref_offset: int | None = None
    ref_size: int | None = None
    ref_frames: int | None = None
    ref_seconds: float | None = None
    ref_id: str | None = None


class LatentTars(Source):
    """A sample's id is its record's `id`, or else its key."""

    kind: str = "latent_tars"
    path: Annotated[Location, PRIVATE]
    """A tar, or a folder with tars anywhere below it."""
    columns: dict[Role, str | None] = Field(default_factory=dict)
    """The records' names for fields that are not recognized, such as `{text: words}`."""
    prefix_ids: bool = False
    """Puts the tar's name before each id, for corpora whose keys start again in every tar."""

    has_latents: ClassVar[bool] = True

    def scan(self) -> Iterator[Archive]:
        if not (tars := list_tars(self.path)):
            raise SpeechAssetsError(f"{self.path} holds no .tar file.")
        return (Archive(tar.name, tar.path, TAR_WEIGHT) for tar in tars)

    def unpack(self, archive: Archive) -> Iterator[Sample]:
        records, split = Records(COLUMNS.renamed(self.columns)), split_in(archive.name)
        prefix, stamp = f"{stem(archive.name)}/" if self.prefix_ids else "", blobs.stamp(archive.path)
        for group in walk_tar(archive):
            sample = _sample(group, records, stamp, prefix)
            sample.id, sample.split = prefix + sample.id, sample.split or split
            yield sample


def _sample(group: Group, records: Records, stamp: str | None, prefix: str) -> Sample:
    if group.damage:
        return Sample(group.key, group.origin, drop=group.damage)

    def finish(row: Row, sample: Sample) -> None:
        ending = group.first(("npy", "target.npy"))
        if ending is None or "json" not in group.members:
            raise Rejected(
                Drop("missing_member", f"The sample has no .{'json' if ending else 'npy'} member.")
            )
        if (channels := _positive(row, "latent_dim")) not in (None, latents.CHANNELS):
            raise latents.bad_latent(f"`latent_dim` is {channels:g}, not {latents.CHANNELS}.")
        latent = _member(group, ending, row, "latent_frames", "target_duration")
        reference: tuple[Any, ...] = ()
        if "ref.npy" in group.members:
            named = row.text("ref_id")
            where = _member(group, "ref.npy", row, "ref_latent_frames", "context_duration")
            reference = (*where, prefix + named if named else None)
        said = scores.pack(row.fields.get(scores.FIELD)), row.text("caption")
        sample.extra[FOUND] = Found(group.members[ending].path, stamp, *latent, *said, *reference)

    return to_sample(records.row(group), finish, group.key)


def _member(
    group: Group, ending: str, row: Row, frames_role: str, seconds_role: str
) -> tuple[int, int, int, float]:
    """A latent's offset, size, frames and seconds. Its header is read only if the JSON has no frame count."""
    blob = group.members[ending]
    size, frames, seconds = blob.size or 0, _positive(row, frames_role), _positive(row, seconds_role)
    if size > latents.LARGEST_BYTES:
        raise latents.bad_latent(
            f"The .{ending} member has {size:,} bytes, which is more than an hour's latent."
        )
    if frames is None:
        start = group.read(ending, latents.HEADER_BYTES)
        frames = latents.count_frames(start, size, seconds, f".{ending} member")
    if frames % 1 or not 0 < frames * latents.CHANNELS * 2 <= size:
        raise latents.bad_latent(
            f"The .{ending} member has {size:,} bytes, which cannot be {frames:g} frames."
        )
    return blob.offset or 0, size, int(frames), seconds or frames / latents.FRAMES_PER_S


def _positive(row: Row, role: str) -> float | None:
    value: Any = row.fields.get(role)
    if type(value) in _NUMBERS and 0 < value < LARGEST_NUMBER:
        return value
    number = value if type(value) in _NUMBERS else row.number(role)
    if number is None or number == 0 or number != number:
        return None
    if not 0 < number < LARGEST_NUMBER:
        raise malformed(f"`{role}` is {number!s:.40}, which no clip can have.")
    return number
