import io
import os

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from speech_assets import blobs
from speech_assets.errors import SpeechAssetsError
from speech_assets.sample import Blob


@pytest.fixture(params=["", "memory://"])
def location(request, tmp_path):
    return f"{request.param}{tmp_path}/file"


def put(location, data):
    with fsspec.open(location, "wb") as file:
        file.write(data)


def test_a_range_is_a_file_of_its_own(location):
    put(location, b"0123456789")
    assert blobs.read(Blob(location)) == b"0123456789"
    assert blobs.read(Blob(location, 8, 5)) == b"89"
    with blobs.open_blob(Blob(location, 2, 5)) as file:
        assert (file.read(2), file.seek(-1, io.SEEK_END), file.read(9), file.read()) == (b"23", 4, b"6", b"")


def test_a_missing_file_has_no_stamp_and_cannot_be_read(location):
    assert blobs.stamp(location) is None
    for blob in (Blob(location), Blob(location, 0, 1), Blob(location, column="audio", row=0)):
        with pytest.raises(FileNotFoundError):
            blobs.read(blob)


def test_parquet_cells_are_found_across_row_groups_and_rewrites(location):
    for mark in (b"a", b"bb"):
        cells = [mark + bytes([row]) for row in range(7)]
        table = pa.table({"plain": cells, "audio": [{"bytes": cell, "path": None} for cell in cells]})
        pq.write_table(table, buffer := io.BytesIO(), row_group_size=3)
        put(location, buffer.getvalue())
        for column in table.column_names:
            assert [blobs.read(Blob(location, column=column, row=row)) for row in range(7)] == cells


def test_the_stamp_sees_a_replacement_of_the_same_size_and_time(tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (1, 1))
    before = blobs.stamp(str(tmp_path / "a"))
    assert before == blobs.stamp(str(tmp_path / "a"))
    (tmp_path / "b").replace(tmp_path / "a")
    assert before != blobs.stamp(str(tmp_path / "a"))


def test_an_unknown_protocol_is_a_clear_error():
    with pytest.raises(SpeechAssetsError, match="nonesuch://"):
        blobs.stamp("nonesuch://bucket/key")
