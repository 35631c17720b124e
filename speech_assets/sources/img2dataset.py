"""img2dataset's output: shards that are tars or folders, each beside a Parquet log of its downloads."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from speech_assets.blobs import stamp
from speech_assets.errors import SpeechAssetsError
from speech_assets.reasons import FAILED_DOWNLOAD
from speech_assets.sample import Archive, Audio, Blob, Drop, Rejected, Sample
from speech_assets.sources.fields import to_sample
from speech_assets.sources.listing import Listing, base_name, is_file, misnamed, stem, suffix, walk
from speech_assets.sources.members import Group
from speech_assets.sources.rows import Columns, Row
from speech_assets.sources.tables import DamagedTable, read_table
from speech_assets.sources.tars import list_tars, walk_tar

IMAGE_SUFFIXES = ("jpg", "jpeg", "png", "webp")
SHARD_SAMPLES = 10_000
"""img2dataset's default, and so what one of its tars counts as towards `partition_size`."""
_NAMES = {
    "text": ("caption", "text"),
    "url": ("url",),
    "key": ("key",),
    "status": ("status",),
    "error": ("error_message",),
    "exif": ("exif",),  # claimed only so that it does not travel with the sample
}
_RECORD = Columns(_NAMES)
LOG_COLUMNS = Columns(_NAMES, required=("key", "status"))


class Shard(NamedTuple):
    log: str
    tar: Archive | None = None
    folder: Listing | None = None


def tar_shard(archive: Archive) -> Shard:
    log = f"{stem(archive.path)}.parquet"
    return Shard(log, tar=Archive(archive.name, archive.path, SHARD_SAMPLES, stamp(log)))


def find_shards(path: str) -> list[Shard]:
    """Tars, folders of images, and logs whose shard is gone."""
    shards = [tar_shard(tar) for tar in list_tars(path)]
    if not is_file(path):
        logs = []
        tar_logs = {shard.log for shard in shards}
        for listing in walk(path):
            logs += [
                f"{listing.path}/{name}" for name in listing.files if re.fullmatch(r"\d+\.parquet", name)
            ]
            log = f"{listing.path}.parquet"
            if log not in tar_logs and any(suffix(name) in IMAGE_SUFFIXES for name in listing.files):
                shards.append(Shard(log, folder=listing))
        shards += map(Shard, sorted(set(logs) - {shard.log for shard in shards}))
    if not shards:
        raise SpeechAssetsError(f"{path} holds no tars or images.")
    return shards


def read_shard(shard: Shard) -> Iterator[Sample]:
    """A sample for each download, failed or not. Its URL is in `extra`."""
    logged = _read_log(shard.log)
    groups = walk_tar(shard.tar) if shard.tar else _folder_groups(shard.folder) if shard.folder else ()
    absent = Drop("missing_member", "img2dataset recorded the image as downloaded, but its shard lacks it.")
    for group in groups:
        entry = logged.pop(base_name(group.key), None)
        if group.damage:
            absent = group.damage
            sample = entry or Sample(group.key, group.origin)
            sample.origin, sample.drop = group.origin, absent
            yield sample
        else:
            yield misnamed(group.key, group.origin) or _sample(group, entry)
    for entry in logged.values():
        entry.drop = entry.drop or absent
        yield entry


def check_caption(caption: str, recorded: str) -> Drop | None:
    """Spacing and quotes do not count, since table readers treat them differently."""
    if caption == recorded or _words(caption) == _words(recorded):
        return None
    return Drop("caption_mismatch", f"The image was recorded with another caption: “{recorded:.200}”.")


def _words(caption: str) -> list[str]:
    return unicodedata.normalize("NFC", caption).replace('"', "").split()


def _read_log(path: str) -> dict[str, Sample]:
    def finish(row: Row, sample: Sample) -> None:
        sample.id = row.text("key") or ""
        _note_download(row, sample)

    if not is_file(path):
        return {}
    try:
        return {
            sample.id: sample for sample in (to_sample(row, finish) for row in read_table(path, LOG_COLUMNS))
        }
    except DamagedTable:  # as an interrupted download leaves it
        drop = Drop("truncated_archive", "The shard's log of downloads cannot be read.")
        return {"": Sample(f"{base_name(path)}:damaged", path, drop=drop)}


def _note_download(row: Row, sample: Sample) -> None:
    if url := row.text("url"):
        sample.extra["url"] = url
    if (status := row.text("status")) not in (None, "success"):
        cause = (row.text("error") or "no error was recorded").rstrip(".")
        raise Rejected(Drop("missing_image", f"{FAILED_DOWNLOAD}{status}: {cause:.300}."))


def _sample(group: Group, entry: Sample | None) -> Sample:
    def finish(row: Row, sample: Sample) -> None:
        if entry:
            sample.extra = entry.extra | sample.extra
        captions = [group.text(), row.text("text"), entry.text if entry and entry.text else None]
        recorded = [caption for caption in captions if caption is not None]
        caption = recorded.pop(0) if recorded else None
        sample.text, row.fields["text"] = caption or "", caption
        _note_download(row, sample)
        if (ending := group.first(IMAGE_SUFFIXES)) is None:
            raise Rejected(
                (entry and entry.drop) or Drop("missing_image", "The caption has no image beside it.")
            )
        sample.image = group.members[ending]
        if speech := group.audio():
            sample.audio = Audio(speech)
        if caption:
            sample.drop = next(filter(None, (check_caption(caption, other) for other in recorded)), None)

    return to_sample(group.row(_RECORD), finish, group.key)


def _folder_groups(listing: Listing) -> Iterator[Group]:
    groups: dict[str, dict[str, Blob]] = {}
    for name in listing.files:
        key, ending = stem(name), suffix(name)
        groups.setdefault(key, {})[ending] = Blob(f"{listing.path}/{name}")
    # img2dataset's keys are unique over its numbered shards. Other folders may repeat a name.
    prefix = "" if base_name(listing.path).isdecimal() else listing.prefix
    for key, members in groups.items():
        group = Group(prefix + key, f"{listing.path}/{key}", members)
        if group.first((*IMAGE_SUFFIXES, "txt")):
            yield group
