"""Turns the paths that a manifest holds into paths on this machine, and into ids."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from pydantic import Field

from speech_assets.blobs import is_url
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Blob, Drop, Rejected
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.base import Source
from speech_assets.sources.listing import base_name, is_file, parent, stem
from speech_assets.sources.rows import malformed

MAX_PATH_CHARS = 4096

_OBJECT_STORES = ("s3://", "gs://", "gcs://", "az://", "abfs://", "abfss://", "hf://")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|[A-Za-z][A-Za-z0-9+]*://")
_COMMAND = re.compile(r"^pipe:|^\||\|$")
_GUESSES = 200


class NamesPaths(Source):
    """A source whose tables name files."""

    root: Annotated[Location | None, PRIVATE] = None
    """The folder that relative paths start from, if it is not the table's own."""
    reroot: Annotated[dict[str, Location], PRIVATE] = Field(default_factory=dict)
    """For paths from another machine: how they begin, and the folder here that stands for that."""


def refuse_command(origin: str) -> SpeechAssetsError:
    return SpeechAssetsError(
        f"{origin} gives its audio as a shell command, and commands are never run; "
        "convert the audio to files and list those."
    )


def spelt_plainly(path: str) -> str:
    """A path with forward slashes and no `.` or `..` to spare."""
    if path.startswith("file://"):
        path = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(path.removeprefix("file://")))
    scheme, mark, rest = path.replace("\\", "/").rpartition("://")
    return scheme + mark + posixpath.normpath(rest)


class Locator:
    """Finds the files that one table names."""

    def __init__(self, table: str, root: str | None = None, reroot: Mapping[str, str] | None = None) -> None:
        self.table = table
        self.root = root or parent(table)
        moves = {spelt_plainly(old).rstrip("/") + "/": new for old, new in (reroot or {}).items()}
        self.moves = sorted(moves.items(), reverse=True)  # the longer of two prefixes comes first
        self.ours = tuple(f"{folder}/" for folder in (self.root, *moves.values()))
        self._folders: dict[str, bool] = {}

    def path(self, written: str, origin: str) -> str:
        """Where a file should be. Raises `Rejected` if the table may not name such a place."""
        if _COMMAND.search(written):
            raise refuse_command(origin)
        if len(written) > MAX_PATH_CHARS or "\0" in written:
            raise malformed(f"The path is longer than {MAX_PATH_CHARS:,} characters, or holds a NUL.")
        path = spelt_plainly(written)
        for old, new in self.moves:
            if path.startswith(old):
                return f"{new}/{path.removeprefix(old)}"
        if not _ABSOLUTE.match(path):
            path = spelt_plainly(f"{self.root}/{path}") if ".." in path else f"{self.root}/{path}"
        if is_url(path) and ("::" in path or not path.startswith((*_OBJECT_STORES, *self.ours))):
            raise malformed("A corpus may not send us to this kind of URL; download it and set `reroot`.")
        return path

    def blob(self, path: str, reason: str = "missing_audio") -> Blob:
        """Raises `Rejected` if the path seems to belong to another machine."""
        if not path.startswith(self.ours) and not is_url(path):
            if (folder := parent(path)) not in self._folders:
                self._folders[folder] = path.startswith("/") and _is_folder(folder)
            if not self._folders[folder]:
                detail = (
                    "The file's folder is not on this machine; the source's `reroot` says where it is now."
                )
                raise Rejected(Drop(reason, detail, setting="reroot"))
        return Blob(path)

    def require_some(self, paths: Iterable[str]) -> None:
        """Stops the scan, with advice, if the table names files and none of them exists."""
        paths = sorted(paths)
        if not paths or any(_ABSOLUTE.match(path) and is_file(path) for path in paths):
            return
        foreign = not paths[0].startswith(self.ours)
        cause = "Its paths seem to belong to another machine. " if foreign else ""
        if move := self.guess_move(paths):
            advice = f'Give the source `reroot: {{"{move[0]}": "{move[1]}"}}`.' if foreign else ""
            advice = advice or "Give the source the `root` that they start from, or a `reroot`."
        else:
            advice = "Give the source `reroot: {OLD FOLDER: NEW FOLDER}`, or a `root` for relative paths."
        raise SpeechAssetsError(
            f"None of the files that {self.table} names exists; the first is {paths[0]}. {cause}{advice}"
        )

    def guess_move(self, paths: Iterable[str]) -> tuple[str, str] | None:
        """The `reroot` entry that would find the most of these files beside the table, if any would."""
        votes: Counter[tuple[str, str]] = Counter()
        for path in islice(paths, _GUESSES):
            for slash in islice(re.finditer("(?<=[^/:])/", path), 32):
                for folder in (self.root, parent(self.root)):
                    if is_file(folder + path[slash.start() :]):
                        votes[path[: slash.start()], folder] += 1
        return max(votes, key=lambda move: (votes[move], move[1] == self.root), default=None)


def short_names(paths: Iterable[str], n_folders: int = 0) -> dict[str, str]:
    """An id for each file: its name without the suffix, under `n_folders` of its folders.

    Files that would share an id keep the folders that tell them apart, and then their suffixes. So an id
    depends neither on where the corpus lies nor on the order of the files.
    """
    namesakes = defaultdict(list)
    for path in dict.fromkeys(paths):
        name = "/".join(path.split("/")[-1 - n_folders :]) if n_folders else base_name(path)
        namesakes[stem(name)].append(path)
    names = {}
    for name, group in namesakes.items():
        if len(group) == 1:
            names[group[0]] = name
            continue
        shared = posixpath.commonprefix([stem(path).removesuffix(name) for path in group]).rfind("/") + 1
        counts = Counter(stem(path) for path in group)
        for path in group:
            names[path] = (stem(path) if counts[stem(path)] == 1 else path)[shared:]
    return names


def _is_folder(path: str) -> bool:
    try:
        return Path(path).is_dir()
    except OSError:  # such as another user's home, which we may not enter
        return False
