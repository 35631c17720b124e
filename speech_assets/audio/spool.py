"""Cuts segments out of a lossy recording, which is decoded once.

A lossy decoder's output depends on where it started, so seeking would make a segment's samples differ from
the recording's. The recording is therefore decoded from its start, as far as any segment has needed, into
a temporary file. Each thread keeps that for the last recording that it was asked about.
"""

import io
import os
import tempfile
import threading

import numpy as np

from speech_assets.audio.recording import Recording
from speech_assets.blobs import stamp
from speech_assets.sample import Blob, Drop, Rejected

_MEMORY_BYTES = 64 << 20
_SAMPLE_BYTES = 4


class _Spool:
    """One channel, or the mix, of a recording."""

    def __init__(self, blob: Blob, channel: int | None) -> None:
        self.recording = Recording(blob)
        self.blocks = self.recording.blocks(channel)
        self.file = tempfile.SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self.length = 0
        self.damage: Drop | None = None

    def read(self, start: int, length: int) -> np.ndarray:
        self.file.seek(0, io.SEEK_END)
        try:
            while self.length < start + length and (block := next(self.blocks, None)) is not None:
                self.file.write(block.data)
                self.length += len(block)
        except Rejected as rejected:
            self.damage = rejected.drop
        if self.damage and self.length < start + length:
            raise Rejected(self.damage)
        samples = np.empty(max(0, min(length, self.length - start)), np.float32)
        self.file.seek(min(start, self.length) * _SAMPLE_BYTES)
        self.file.readinto(samples.data)
        return samples

    def close(self) -> None:
        self.recording.close()
        self.file.close()


class _Latest(threading.local):
    def __init__(self) -> None:
        self.key: object = None
        self.spools: dict[int | None, _Spool] = {}

    def turn_to(self, key: object) -> None:
        if key != self.key:
            self.key = key
            while self.spools:
                self.spools.popitem()[1].close()


_latest = _Latest()


def read(blob: Blob, channel: int | None, start: int, length: int) -> np.ndarray:
    """`length` samples from `start`, or as many as there are."""
    _latest.turn_to((blob, stamp(blob.path), os.getpid()))
    try:
        if channel not in _latest.spools:
            _latest.spools[channel] = _Spool(blob, channel)
        return _latest.spools[channel].read(start, length)
    except Rejected:
        raise
    except BaseException:
        _latest.turn_to(None)  # a decoder that was interrupted would pass for a short recording
        raise
