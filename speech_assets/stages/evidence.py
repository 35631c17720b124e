"""What a scan looked at. While none of it has changed, the corpus need not be listed again.

A file counts by its stamp. A folder counts by its names, since some mounts give folders no times.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets import blobs
from speech_assets.rows import read_tables
from speech_assets.sources.listing import folder_stamp

SCHEMA = pa.schema([("path", pa.binary()), ("kind", pa.string()), ("stamp", pa.string())])
ROWS_A_GROUP = 20_000
SETTLING_S = 2.0
"""File times can be this coarse, so a file that is read sooner after a write could change unnoticed."""
UNSETTLED = "unsettled"


@contextmanager
def collecting(file: Path) -> Iterator[None]:
    """Writes down each file and folder that this thread looks at meanwhile."""
    seen: list[tuple[bytes, str, str | None]] = []

    def note(path: str, kind: str, stamp: str | None) -> None:
        if kind == "read" and stamp and not blobs.is_url(path):
            stamp = UNSETTLED if 0 <= time.time() - Path(path).stat().st_ctime < SETTLING_S else stamp
        seen.append((path.encode(errors="surrogatepass"), kind, stamp))
        if len(seen) == ROWS_A_GROUP:
            flush()

    def flush() -> None:
        if seen:
            writer.write_table(pa.table(list(zip(*seen, strict=True)), schema=SCHEMA))
            seen.clear()

    with pq.ParquetWriter(file, SCHEMA, compression="zstd") as writer:
        token = blobs.observer.set(note)
        try:
            yield
        finally:
            blobs.observer.reset(token)
        flush()


def holds(file: Path) -> bool:
    """Whether everything is as it was seen."""
    for table in read_tables(file):
        for path, kind, stamp in zip(*(column.to_pylist() for column in table.columns), strict=True):
            look = folder_stamp if kind == "folder" else blobs.stamp
            if look(path.decode(errors="surrogatepass")) != stamp:
                return False
    return True
