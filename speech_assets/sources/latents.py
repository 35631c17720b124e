"""A DAC-VAE latent as tars hold it: a `.npy` file or bare bytes, of float32 or float16."""

import functools
import io
import math

import numpy as np

from speech_assets.sample import Drop, Rejected

CHANNELS = 128
FRAMES_PER_S = 25
MOST_FRAMES = 3600 * FRAMES_PER_S
HEADER_BYTES = 4096
"""A `.npy` header ends within this many bytes."""
LARGEST_BYTES = HEADER_BYTES + MOST_FRAMES * CHANNELS * 4

_MAGIC = b"\x93NUMPY"


def bad_latent(problem: str) -> Rejected:
    return Rejected(Drop("bad_latent", problem))


def count_frames(start: bytes, size: int, duration_s: float | None, name: str) -> int:
    """The frames in a member of `size` bytes. Bare bytes are float32 unless the duration fits float16."""
    if start.startswith(_MAGIC):
        return _layout(start, name)[0]
    frames = size // (CHANNELS * 4)
    return size // (CHANNELS * 2) if duration_s and duration_s * FRAMES_PER_S > 1.5 * frames else frames


def read_latent(content: bytes, frames: int | None = None, name: str = "latent") -> np.ndarray:
    """Finite float32 of (frames, 128), or else `Rejected`. `frames` tells bare float16 from float32."""
    if content.startswith(_MAGIC):
        found, dtype, order, offset = _layout(content, name)
    else:
        dtype = np.dtype("<f2" if len(content) == (frames or 0) * CHANNELS * 2 else "<f4")
        found, order, offset = len(content) // (CHANNELS * dtype.itemsize), "C", 0
    if not found or len(content) - offset != found * CHANNELS * dtype.itemsize:
        raise bad_latent(
            f"The {name} has {len(content):,} bytes, which do not make its frames of {CHANNELS}."
        )
    if frames is not None and found != frames:
        detail = f"The {name} has {found:,} frames, and its JSON says {frames:,}."
        raise Rejected(Drop("bad_latent", detail, found, frames))
    stored = np.frombuffer(content, dtype, offset=offset).reshape((found, CHANNELS), order=order)  # type: ignore[call-overload]
    latent = np.ascontiguousarray(stored, "<f4")
    if not (math.isfinite(latent.min()) and math.isfinite(latent.max())):
        raise Rejected(Drop("non_finite", f"The {name} holds NaN or infinity."))
    return latent


def npy_header(content: bytes) -> tuple[tuple[int, ...], bool, np.dtype, int] | None:
    """The shape, whether it is in Fortran's order, the type and where the values start. None if damaged."""
    width = 2 if content[6:7] == b"\1" else 4
    end = 8 + width + int.from_bytes(content[8 : 8 + width], "little")
    return _parse(content[:end]) if end <= HEADER_BYTES else None


@functools.lru_cache(maxsize=4096)  # parsing a header takes longer than checking the values
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype, int] | None:
    file, npy = io.BytesIO(header), np.lib.format
    try:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        return *read(file), len(header)
    except MemoryError:
        raise
    except Exception:  # a damaged header raises whatever parsing it met
        return None


def _layout(content: bytes, name: str) -> tuple[int, np.dtype, str, int]:
    if (header := npy_header(content)) is None:
        raise bad_latent(f"The {name} has a damaged .npy header.")
    shape, fortran, dtype, offset = header
    if dtype.kind != "f" or dtype.itemsize > 4:
        raise bad_latent(f"The {name} is of type {dtype.name}, not float32 or float16.")
    if len(shape) != 2 or shape[1] != CHANNELS or not 0 < shape[0] <= MOST_FRAMES:
        raise bad_latent(f"The {name} has the shape {shape!s:.60}, not (frames, {CHANNELS}).")
    return shape[0], dtype, "F" if fortran else "C", offset
