"""Drawn pictures with captions, laid out as img2dataset leaves a download."""

import hashlib
import io
import json
import tarfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

# Colour, shape, background, size. One is 256 × 256 already; the others need resizing and cropping.
_PICTURES = [
    ("red", "circle", "white", (400, 300)),
    ("blue", "square", "yellow", (256, 256)),
    ("green", "triangle", "pink", (300, 420)),
    ("orange", "hexagon", "black", (512, 288)),
    ("purple", "pentagon", "gray", (320, 320)),
    ("brown", "square", "white", (400, 300)),
    ("white", "circle", "blue", (360, 270)),
    ("black", "triangle", "orange", (200, 160)),
    ("yellow", "hexagon", "green", (400, 300)),
]
_NOT_DOWNLOADED, _CORRUPT = 3, 5
_SIDES = {"triangle": 3, "square": 4, "pentagon": 5, "hexagon": 6, "circle": 90}


def write_download(folder: Path) -> None:
    """One shard: the tar of what was downloaded, and the table that also lists what was not."""
    records = []
    with tarfile.open(folder / "00000.tar", "w") as tar:
        for index, (colour, shape, background, size) in enumerate(_PICTURES):
            key = f"{index:09}"
            caption = f"{_a(colour)} {shape} on {_a(background)} background"
            record: dict[str, Any] = {
                "caption": caption,
                "url": f"https://synthetic.invalid/{colour}-{shape}.jpg",
                "key": key,
                "status": "failed_to_download",
                "error_message": "HTTP Error 404: Not Found",
                **dict.fromkeys(("width", "height", "original_width", "original_height", "exif", "sha256")),
            }
            records.append(record)
            if index == _NOT_DOWNLOADED:
                continue
            jpeg = _draw(colour, shape, background, size)
            record.update(status="success", error_message=None, exif="{}")
            record.update(width=size[0], height=size[1], original_width=size[0], original_height=size[1])
            record.update(sha256=hashlib.sha256(jpeg).hexdigest())
            _add(tar, f"{key}.jpg", jpeg[:100] if index == _CORRUPT else jpeg)
            _add(tar, f"{key}.json", json.dumps(record, indent=4).encode())
            _add(tar, f"{key}.txt", caption.encode())
    pq.write_table(pa.Table.from_pylist(records), folder / "00000.parquet")


def _a(word: str) -> str:
    return f"an {word}" if word[0] in "aeiou" else f"a {word}"


def _draw(colour: str, shape: str, background: str, size: tuple[int, int]) -> bytes:
    image = Image.new("RGB", size, background)
    circle = (size[0] / 2, size[1] / 2, min(size) * 0.35)
    ImageDraw.Draw(image).regular_polygon(circle, _SIDES[shape], fill=colour)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))
