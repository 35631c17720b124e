"""The files that make up one sample, in a tar or side by side in a folder."""

from collections.abc import Callable, Iterable

import msgspec

from speech_assets import blobs
from speech_assets.sample import Blob, Drop, Rejected
from speech_assets.sources.lines import is_text
from speech_assets.sources.listing import AUDIO_SUFFIXES
from speech_assets.sources.rows import Columns, Row, malformed
from speech_assets.sources.tables import json_row

MAX_TEXT_BYTES = 16 << 20
TEXT_ENDINGS = ("normalized.txt", "txt", "lab", "text", "original.txt")


def _read_start(blob: Blob, n_bytes: int) -> bytes:
    with blobs.open_blob(blob) as file:
        return file.read(n_bytes)


class Group(msgspec.Struct, frozen=True):
    """The files that share a key."""

    key: str
    origin: str
    members: dict[str, Blob]
    """By what follows the key and its dot, in lower case: `json`, `ref.npy`."""
    damage: Drop | None = None
    """Set where a tar breaks off. The members are then not to be used."""
    reader: Callable[[Blob, int], bytes] = _read_start

    def read(self, ending: str, n_bytes: int) -> bytes:
        """The start of a member. A tar's groups can do this only while it is being walked."""
        return self.reader(self.members[ending], n_bytes)

    def first(self, endings: Iterable[str]) -> str | None:
        return next(filter(self.members.__contains__, endings), None)

    def audio(self) -> Blob | None:
        """The one recording, in its best encoding. Raises `Rejected` if there are several."""
        named = [ending.rpartition(".") for ending in self.members]
        found = [
            (name, AUDIO_SUFFIXES.index(kind), dot) for name, dot, kind in named if kind in AUDIO_SUFFIXES
        ]
        if not found:
            return None
        name, rank, dot = min(found)
        if name and name != max(found)[0]:
            raise malformed(f"Several audio files share the key ({', '.join(self.members):.100}).")
        return self.members[name + dot + AUDIO_SUFFIXES[rank]]

    def text(self) -> str | None:
        """The transcript, on one line. Raises `Rejected` if it is not UTF-8 or is past the limit."""
        if (ending := self.first(TEXT_ENDINGS)) is None:
            return None
        text = self._whole(ending).decode("utf-8-sig", "surrogateescape")
        if not is_text(text) or "\0" in text:
            raise malformed(f"The .{ending} file is not UTF-8 text; save it as UTF-8.")
        return " ".join(filter(None, map(str.strip, text.splitlines())))

    def row(self, columns: Columns) -> Row:
        """The `.json` member as a row; an empty one if there is none."""
        if "json" not in self.members:
            return Row(self.origin)
        try:
            return json_row(self.origin, self._whole("json"), columns)
        except Rejected as rejected:
            return Row(self.origin, problem=rejected.drop.detail)

    def _whole(self, ending: str) -> bytes:
        try:
            data = self.read(ending, MAX_TEXT_BYTES + 1)
        except FileNotFoundError:
            raise malformed(f"The .{ending} file is a broken link.") from None
        if len(data) > MAX_TEXT_BYTES:
            raise malformed(f"The .{ending} file is larger than {MAX_TEXT_BYTES:,} bytes.")
        return data


def split_key(name: str) -> tuple[str, str]:
    """A path's key and ending, as WebDataset has them: cut at the first dot of the file's name."""
    folder, slash, file = name.rpartition("/")
    stem, _, ending = file.partition(".")
    return folder + slash + stem, ending.lower()
