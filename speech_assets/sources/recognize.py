"""Tells a corpus's layout from its files."""

import contextlib
import re
from itertools import islice
from pathlib import Path
from typing import Any

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive
from speech_assets.settings import resolve
from speech_assets.sources import (
    captions,
    common_voice,
    folder,
    huggingface,
    img2dataset,
    lhotse,
    ljspeech,
    manifest,
)
from speech_assets.sources.delimited import Dialect
from speech_assets.sources.img2dataset import IMAGE_SUFFIXES
from speech_assets.sources.librispeech import TRANSCRIPTS
from speech_assets.sources.listing import (
    AUDIO_SUFFIXES,
    Listing,
    base_name,
    is_file,
    parent,
    stem,
    suffix,
    walk,
)
from speech_assets.sources.paths import Locator
from speech_assets.sources.rows import Columns, Row
from speech_assets.sources.tables import TABLE_ENDINGS, read_table
from speech_assets.sources.tars import list_tars, walk_tar

_SURVEYED_FOLDERS = 2000
_SURVEYED_TABLES = 20
_TAR = re.compile(r"\.(tar|tgz)(?![a-z])", re.IGNORECASE)
_COMMON_VOICE_TABLES = {name for group in common_voice.TABLE_GROUPS for name in group}
_Settings = dict[str, Any]


def recognize(path: str | Path) -> _Settings:
    """The `source:` settings for a corpus folder or file, with absolute paths."""
    try:
        path = resolve(str(path), str(Path.cwd()))
    except ValueError as error:
        raise SpeechAssetsError(f"The corpus cannot be named so: {error}.") from None
    if is_file(path):
        found = _tar(path, list_tars(path)) if _TAR.search(base_name(path)) else _table(path)
        if found is None and path.lower().endswith(TABLE_ENDINGS):
            next(read_table(path, manifest.COLUMNS), None)  # names the columns that it lacks
    else:
        found = _folder(path, list(islice(walk(path), _SURVEYED_FOLDERS)))
    if found is None:
        raise SpeechAssetsError(
            f"The layout of {path} is not recognized. It needs audio with transcripts, or images with "
            "captions: see docs/sources.md for the layouts, or list the clips in a CSV of `audio` and `text`."
        )
    return found


def _folder(path: str, listings: list[Listing]) -> _Settings | None:
    files = [f"{listing.path}/{name}" for listing in listings for name in listing.files]
    audio = {stem(file) for file in files if suffix(file) in AUDIO_SUFFIXES}
    if any(file.endswith(TRANSCRIPTS) for file in files):
        return {"kind": "librispeech", "path": path}
    if voices := _common_voice(listings):
        return voices
    tars = [Archive(base_name(file), file) for file in files if suffix(file) == "tar"]
    if tars and (packed := _tar(path, tars)):
        return packed
    images = {stem(file) for file in files if suffix(file) in IMAGE_SUFFIXES}
    media = audio | images
    tables = [file for file in files if file.lower().endswith(TABLE_ENDINGS) and stem(file) not in media]
    tables.sort(key=lambda file: file.count("/"))
    clips = {base_name(clip) for clip in audio}
    transcribed = any(folder.transcribes(base_name(file)) in clips for file in files)
    known = [found for table in tables[:_SURVEYED_TABLES] if (found := _table(table))]
    if known and not (transcribed and known[1:]):
        return _of_tables(path, known)
    if any(stem(file) in images for file in files if suffix(file) in ("txt", "json")):
        return {"kind": "captions", "path": path}
    if transcribed:
        return {"kind": "folder", "path": path}
    list_tars(path)  # says so if they are compressed
    return None


def _common_voice(listings: list[Listing]) -> _Settings | None:
    folders = [
        listing.path
        for listing in listings
        for name in sorted(_COMMON_VOICE_TABLES.intersection(listing.files))[:1]
        if _first_row(f"{listing.path}/{name}", common_voice.COLUMNS) is not None
    ]
    return {"kind": "common_voice", "path": folders if folders[1:] else folders[0]} if folders else None


def _of_tables(path: str, known: list[_Settings]) -> _Settings:
    """The source for a folder, given what each of its tables would be alone."""
    kinds = {found["kind"] for found in known}
    if len(kinds) == 1 and kinds <= {"lhotse", "huggingface"}:
        return {"kind": known[0]["kind"], "path": path}
    if kinds == {"manifest"} and all(base_name(found["path"]).lower() in folder.METADATA for found in known):
        return known[0] if "reroot" in known[0] else {"kind": "folder", "path": path}
    whole = [found for found in known if found["kind"] == "ljspeech" and not is_file(found["path"])]
    if len(known) == 1 or len(whole) == 1:
        return (whole or known)[0]
    names = ", ".join(found["path"].removeprefix(f"{path}/") for found in known[:5])
    raise SpeechAssetsError(f"{path} holds several tables ({names}); name the one to read.")


def _tar(path: str, tars: list[Archive]) -> _Settings | None:
    endings = {
        ending.rpartition(".")[2] for group in islice(walk_tar(tars[0]), 20) for ending in group.members
    }
    for kind, signs in (
        ("captions", IMAGE_SUFFIXES),
        ("webdataset", AUDIO_SUFFIXES),
        ("latent_tars", ["npy"]),
    ):
        if endings.intersection(signs):
            return {"kind": kind, "path": path}
    return None


def _table(path: str) -> _Settings | None:
    if suffix(path) == "parquet" and _first_row(path, img2dataset.LOG_COLUMNS):
        return None
    if lhotse.kind_of(path):
        return {"kind": "lhotse", "path": path}
    if _first_row(path, common_voice.COLUMNS):
        return {"kind": "common_voice", "path": path}
    row = _first_row(path, huggingface.COLUMNS) if suffix(path) == "parquet" else None
    if row and not isinstance(row.fields.get("audio"), str):
        return {"kind": "huggingface", "path": path}
    row = _first_row(path, captions.IMAGE_COLUMNS)
    if row and suffix(str(row.fields.get("image"))) in IMAGE_SUFFIXES:
        return {"kind": "captions", "path": path}
    if _first_row(path, manifest.COLUMNS):
        return _manifest(path)
    if captions.lists_urls(path):
        return _urls(path)
    row = _first_row(path, ljspeech.COLUMNS, ljspeech.DIALECT)
    if row and row.separator == "|":
        return {"kind": "ljspeech", "path": parent(path) if base_name(path) == "metadata.csv" else path}
    return None


def _manifest(path: str) -> _Settings:
    settings: _Settings = {"kind": "manifest", "path": path}
    locator = Locator(path)
    paths = sorted(manifest.ManifestTable(locator, manifest.COLUMNS).audio_paths())
    if not any(map(is_file, paths)) and (move := locator.guess_move(paths)):
        old, new = move
        settings |= {"root": new} if old == locator.root else {"reroot": {old: new}}
    return settings


def _urls(path: str) -> _Settings:
    """A list of captions and URLs, with the images that lie beside or below it."""
    for listing in islice(walk(parent(path)), _SURVEYED_FOLDERS):
        if any(re.fullmatch(r"\d{5,}(\.tar|\.parquet)?", name) for name in listing.files + listing.folders):
            return {"kind": "captions", "path": path, "images": listing.path}
    raise SpeechAssetsError(
        f"{path} lists captions and URLs, but no images lie beside it; download them with img2dataset first."
    )


def _first_row(path: str, columns: Columns, dialect: Dialect = Dialect()) -> Row | None:  # noqa: B008
    """The first row that parses (an empty one if none does), or None if the table lacks these columns."""
    with contextlib.suppress(SpeechAssetsError):
        rows = islice(read_table(path, columns, dialect), 20)
        return next((row for row in rows if not row.problem), Row(path))
    return None
