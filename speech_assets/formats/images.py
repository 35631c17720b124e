"""Turns a corpus's images into square RGB JPEGs."""

import io
import os
import re
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import xxhash
from PIL import ExifTags, Image, ImageOps

from speech_assets import blobs
from speech_assets.errors import out_of_memory
from speech_assets.sample import Blob, Drop, Rejected

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
"""Of Pillow's other formats, some are opened by running a program."""
USUAL_PIXEL_LIMIT = 89_478_485
"""Pillow's own. It refuses to open an image of twice as many."""
LARGEST_FILE_BYTES = 512 << 20
MOST_THREADS = 16
QUALITY = 95

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(task: Callable[[Item], Result], items: Sequence[Item], n_threads: int | None) -> list[Result]:
    """Pillow lets other threads run while it works. What it warns of is either harmless or a drop."""
    with (
        warnings.catch_warnings(),
        ThreadPoolExecutor(min(n_threads or os.cpu_count() or 1, MOST_THREADS)) as threads,
    ):
        warnings.filterwarnings("ignore", module="PIL")
        return list(threads.map(task, items))


def read(blob: Blob) -> bytes:
    try:
        with blobs.open_blob(blob) as file:
            if (n_bytes := file.seek(0, io.SEEK_END)) > LARGEST_FILE_BYTES:
                detail = f"The image file has {n_bytes:,} bytes, and the limit is {LARGEST_FILE_BYTES:,}."
                raise Rejected(Drop("image_too_large", detail, n_bytes, LARGEST_FILE_BYTES))
            file.seek(0)
            return file.read()
    except FileNotFoundError:
        raise Rejected(Drop("missing_image", "The image file does not exist.")) from None


def content_hash(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def decode(content: bytes, side: int, max_pixels: int) -> tuple[Image.Image, Image.Transpose | None]:
    """The image in RGB, and what turns it upright. Raises `Rejected` unless all of it can be decoded.

    A large JPEG is decoded at a fraction of its size, which is quicker, but at no less than twice `side`.
    """
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
        if (pixels := image.width * image.height) > max_pixels:
            raise _too_large(pixels, max_pixels)
        image.draft(None, (2 * side, 2 * side))
        image.load()
        return _in_rgb(image), _turn(image)
    except (Rejected, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(int(re.findall(r"\d+", str(error))[0]), max_pixels) from None
    except Image.UnidentifiedImageError:
        detail = f"The file is none of {', '.join(FORMATS)}." if content else "The image file is empty."
        raise Rejected(Drop("unreadable_image", detail)) from None
    except Exception as error:  # Pillow raises many kinds, and the bytes are in memory, so none is I/O
        if out_of_memory(error):
            raise MemoryError from error
        detail = f"The image cannot be decoded: {str(error).rstrip('.'):.200}."
        raise Rejected(Drop("unreadable_image", detail)) from None


def to_square_jpeg(content: bytes, side: int, max_pixels: int) -> bytes:
    """Upright, RGB, resized and centre-cropped. A JPEG that is all that already is given back as it is."""
    image, turn = decode(content, side, max_pixels)
    if image.format == "JPEG" and image.size == (side, side) and turn is None:  # converting clears `format`
        return content
    square = ImageOps.fit(image, (side, side), Image.Resampling.LANCZOS)
    square = square if turn is None else square.transpose(turn)
    square.info.clear()
    square.save(buffer := io.BytesIO(), "JPEG", quality=QUALITY)
    return buffer.getvalue()


def stored_shape(content: bytes | None) -> tuple[int, int, bool]:
    """The width and height of a stored JPEG, and whether it is RGB. Anything else is (0, 0, False)."""
    try:
        image = Image.open(io.BytesIO(content or b""), formats=["JPEG"])
        shape = image.width, image.height, image.mode == "RGB"
        image.draft(None, (1, 1))  # all of the file is still read
        image.load()
    except (OSError, ValueError, Image.DecompressionBombError):
        return 0, 0, False
    return shape


def _too_large(pixels: int, max_pixels: int) -> Rejected:
    detail = f"The image has {pixels:,} pixels, and the limit is {max_pixels:,}."
    return Rejected(Drop("image_too_large", detail, pixels, max_pixels, "max_image_pixels"))


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except MemoryError:
        raise
    except Exception:  # damaged EXIF does not spoil the pixels
        return None


def _in_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16 bits a pixel, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
