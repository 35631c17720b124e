"""Reads text files line by line, in bounded memory."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

import xxhash

from speech_assets.blobs import open_file
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Drop, Sample

MAX_LINE_CHARS = 1 << 24
NOT_UTF8 = "The line is not UTF-8 text; save the file as UTF-8."
_SURROGATE = re.compile("[\ud800-\udfff]")


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """A UTF-8 file, unpacked if its name ends in `.gz`. Bytes that are not UTF-8 fail `is_text`."""
    try:
        with open_file(path) as file:
            binary: Any = gzip.GzipFile(fileobj=file) if path.lower().endswith(".gz") else file
            if binary.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                raise SpeechAssetsError(f"{path} is UTF-16 text; save it as UTF-8.")
            binary.seek(0)
            yield io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape")
    except FileNotFoundError:
        raise SpeechAssetsError(f"There is no file at {path}.") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise SpeechAssetsError(f"{path} is a damaged gzip file: {error}.") from None


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line end."""
    with open_text(path) as file:
        number = 0
        while line := file.readline(MAX_LINE_CHARS + 1):
            number += 1
            if len(line := line.rstrip("\n")) > MAX_LINE_CHARS:
                raise SpeechAssetsError(f"{path}:{number} is longer than {MAX_LINE_CHARS:,} characters.")
            yield number, line


def is_text(line: str) -> bool:
    """False if the line held bytes that are not UTF-8, or spells half of a surrogate pair."""
    return line.isascii() or not _SURROGATE.search(line)


def bad_row(origin: str, content: str, problem: str) -> Sample:
    """The sample for a line that gives no id. It is named for its content, which outlasts reordering."""
    digest = xxhash.xxh3_64_hexdigest(content.encode(errors="surrogatepass"))
    return Sample(f"row-{digest}", origin, drop=Drop("bad_row", problem))
