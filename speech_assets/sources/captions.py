"""Images with captions to be spoken: img2dataset's output, a list of URLs joined to it, or a manifest."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

import msgspec
import xxhash
from pydantic import Field

from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Archive, Audio, Blob, Drop, Rejected, Sample
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Credit
from speech_assets.sources.delimited import Dialect
from speech_assets.sources.fields import AUDIO_NAMES, NAMES, Role, split_name, to_sample
from speech_assets.sources.img2dataset import check_caption, find_shards, read_shard, tar_shard
from speech_assets.sources.listing import AUDIO_SUFFIXES, find_files, is_file, printable, stem, suffix
from speech_assets.sources.paths import Locator, NamesPaths, short_names
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import read_table

_NAMES = {**NAMES, "text": ("caption", "text")}
IMAGE_COLUMNS = Columns(
    {
        "image": ("image", "image_path", "image_file", "file_name", "path", "file"),
        "audio": AUDIO_NAMES,
        **_NAMES,
    },
    required=("text", "image"),
)
URL_COLUMNS = Columns({"url": ("url", "image_url"), **_NAMES}, required=("text", "url"))
HEADERLESS = Dialect(("caption", "url"), multiline=False)
_NOT_DOWNLOADED = Drop("missing_image", "No download in `images` has this URL.")


class Captions(NamesPaths):
    """A sample has `audio` only where the user already has its speech."""

    kind: str = "captions"
    path: Annotated[Location, PRIVATE]
    """img2dataset's output, one of its tars, or a table of captions with URLs or with image files."""
    images: Annotated[Location | None, PRIVATE] = None
    """With a table of URLs: img2dataset's output for them."""
    speech: Annotated[Location | None, PRIVATE] = None
    """A folder of speech that is already made, each file named for its sample's id or its image."""
    columns: dict[Literal[Role, "image", "url", "audio"], str | None] = Field(default_factory=dict)
    """The table's names for columns that are not recognized. The caption is `text`."""
    split: str | None = None
    """The split of samples that name none."""

    corpus: ClassVar[Credit] = Credit("A corpus of captioned images", "unknown")
    has_images: ClassVar[bool] = True

    def scan(self) -> Iterator[Sample | Archive]:
        speech = self._speech_files()
        for item in self._items():
            if isinstance(item, Sample):
                item.split = item.split or split_name(self.split)
                if path := speech.get(item.id) or speech.get(str(item.extra.get("key", item.id))):
                    item.audio = item.audio or Audio(Blob(path))
            yield item

    def unpack(self, archive: Archive) -> Iterator[Sample]:
        for sample in read_shard(tar_shard(archive)):
            sample.split = split_name(self.split)
            yield sample

    def _items(self) -> Iterator[Sample | Archive]:
        if self.images:
            yield from self._joined(self.images)
        elif is_file(self.path) and suffix(self.path) != "tar":
            yield from self._manifest()
        else:
            for shard in find_shards(self.path):
                # A partition notices changes to its archives only, and `speech` lies outside them.
                yield from [shard.tar] if shard.tar and not self.speech else read_shard(shard)

    def _speech_files(self) -> dict[str, str]:
        if not self.speech:
            return {}
        found = find_files(self.speech, tuple(f".{ending}" for ending in AUDIO_SUFFIXES))
        if not found:
            raise SpeechAssetsError(f"{self.speech}, which `speech` names, holds no audio files.")
        paths = {path: stem(name) for name, path in found if printable(path) == path}
        return {name: path for names in (short_names(paths), paths) for path, name in names.items()}

    def _manifest(self) -> Iterator[Sample]:
        if lists_urls(self.path):
            raise SpeechAssetsError(
                f"{self.path} lists URLs, which are never opened; download them with img2dataset, "
                "and set the source's `images` to its output."
            )
        columns = IMAGE_COLUMNS.renamed(self.columns)
        locator = Locator(self.path, self.root, self.reroot)

        def image_path(row: Row) -> str:
            if not (written := row.text("image")):
                raise malformed("The row names no image.")
            return locator.path(written, row.origin)

        captions: dict[str, str | None] = {}  # None for an image with several
        for row in read_table(self.path, columns):
            with contextlib.suppress(Rejected):
                path, caption = image_path(row), row.text("text")
                captions[path] = caption if captions.get(path, caption) == caption else None
        locator.require_some(captions)
        names = short_names(captions)

        def finish(row: Row, sample: Sample) -> None:
            if (path := image_path(row)) not in names:
                raise SpeechAssetsError(f"{self.path} changed while it was being read.")
            which = f"_{_digest(sample.text)[:8]}" if captions[path] is None else ""
            sample.id = sample.id or names[path] + which
            sample.image = locator.blob(path, "missing_image")
            if written := row.text("audio"):
                sample.audio = Audio(locator.blob(locator.path(written, row.origin)))

        for row in read_table(self.path, columns):
            yield to_sample(row, finish)

    def _joined(self, images: str) -> Iterator[Sample]:
        # A database with no name is a temporary file, so millions of downloads take no memory.
        with contextlib.closing(sqlite3.connect("")) as index:
            downloads = (sample for shard in find_shards(images) for sample in read_shard(shard))
            index.execute("CREATE TABLE download (url TEXT, sample BLOB)")
            index.executemany(
                "INSERT INTO download VALUES (?, ?)",
                ((one.extra["url"], msgspec.msgpack.encode(one)) for one in downloads if "url" in one.extra),
            )
            index.execute("CREATE INDEX by_url ON download (url)")
            if not index.execute("SELECT 1 FROM download").fetchone():
                raise SpeechAssetsError(
                    f"Nothing in {images} records a URL, so no caption can be joined to it."
                )

            def finish(row: Row, sample: Sample) -> None:
                if "://" not in (url := row.text("url") or ""):
                    raise malformed("The row has no URL.")
                sample.id = sample.id or _digest(f"{url}\t{sample.text}")
                sample.extra["url"] = url
                found = index.execute("SELECT sample FROM download WHERE url = ? LIMIT 1000", (url,))
                _attach(sample, [msgspec.msgpack.decode(data, type=Sample) for (data,) in found])

            for row in read_table(self.path, URL_COLUMNS.renamed(self.columns), HEADERLESS):
                yield to_sample(row, finish)


def lists_urls(path: str) -> bool:
    """Whether a table's first row is a caption and a URL, and it has no column of image files."""
    with contextlib.suppress(SpeechAssetsError):
        next(read_table(path, IMAGE_COLUMNS), None)
        return False
    with contextlib.suppress(SpeechAssetsError):
        row = next(read_table(path, URL_COLUMNS, HEADERLESS), None)
        return row is not None and "://" in str(row.fields.get("url"))
    return False


def _attach(sample: Sample, downloads: list[Sample]) -> None:
    """Gives a caption the download of its URL: one that succeeded, and with that caption, if there is one."""

    def verdict(download: Sample) -> Drop | None:
        if download.drop and download.drop.reason != "missing_text":
            return download.drop
        return check_caption(sample.text, download.text) if download.text and sample.text else None

    if not downloads:
        raise Rejected(_NOT_DOWNLOADED)
    best = min(downloads, key=lambda one: (bool(verdict(one)), bool(check_caption(sample.text, one.text))))
    sample.image, sample.audio, sample.drop = best.image, best.audio, verdict(best)
    sample.extra = {**best.extra, "key": best.id, **sample.extra}


def _digest(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())
