"""One audio file, opened with FFmpeg under tight rules and decoded into mono blocks."""

import io
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

import av
import numpy as np

from speech_assets.blobs import open_blob
from speech_assets.sample import Blob, Drop, Rejected

MIN_RATE, MAX_RATE = 1_000, 768_000

_OPTIONS = {
    # Only containers that hold their own audio, and no way to open anything else: a playlist, a concat
    # script or a reference to a URL is not audio.
    "format_whitelist": "wav,w64,aiff,au,caf,nistsphere,flac,wv,ape,mp3,aac,ogg,mov,matroska,asf,amr",
    "protocol_whitelist": "none",
}
# Small packets cost more in Python than in decoding, and FFmpeg would read seconds ahead to learn nothing.
_WAV_OPTIONS = {**_OPTIONS, "max_size": str(1 << 15), "probesize": "32", "max_probe_packets": "1"}
# Containers whose header counts the samples, and in which a seek lands on a known sample.
_SAMPLE_EXACT = frozenset({"wav", "w64", "aiff", "au", "caf", "nistsphere", "flac"})
# What programs that write WAV to a pipe put in place of the size.
_UNKNOWN_SIZES = range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 0x100000000)


def unreadable(detail: str) -> Rejected:
    return Rejected(Drop("unreadable_audio", detail))


class _Input:
    """The file as FFmpeg sees it.

    It has no name, so the content alone decides the format. It keeps a failure to read to itself, because
    FFmpeg would report that as bad data or as the end of the file, and a sound clip would be dropped.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.size = file.seek(0, io.SEEK_END)
        self.position = 0
        self.failure: BaseException | None = None

    def read(self, n_bytes: int) -> bytes:
        if self.failure or not 0 <= self.position < self.size:
            return b""
        try:
            self.file.seek(self.position)
            data = self.file.read(n_bytes)
        except BaseException as error:
            self.failure = error
            return b""
        self.position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Sorts what goes wrong inside into faults of the machine, which pass, and faults of the file."""
        try:
            yield
        except MemoryError:
            raise
        except av.FFmpegError as error:
            raise unreadable(f"The file is not audio that can be decoded ({error.strerror}).") from None
        finally:
            if self.failure:
                raise self.failure


class Recording:
    """An open audio file. Raises `Rejected` for anything that is the file's fault."""

    def __init__(self, blob: Blob) -> None:
        with ExitStack() as stack:
            try:
                self._input = _Input(stack.enter_context(open_blob(blob)))
            except FileNotFoundError:
                raise Rejected(Drop("missing_audio", "The audio file does not exist.")) from None
            if not self._input.size:
                raise Rejected(Drop("empty_audio", "The audio file is empty."))
            with self._input.blame():
                head = self._input.read(36)
                is_wav = head[:4] in (b"RIFF", b"RF64") and head[8:12] == b"WAVE"
                self.missing_bytes = _missing_wav_bytes(self._input, head) if is_wav else 0
                self._input.seek(0)
                options = _WAV_OPTIONS if is_wav else _OPTIONS
                container = av.open(self._input, "r", "wav" if is_wav else None, container_options=options)
                self._container = stack.enter_context(container)
                self._describe()
            self.close = stack.pop_all().close

    def _describe(self) -> None:
        streams = self._container.streams.audio
        if not streams or streams[0].codec_context is None:
            raise unreadable("The file holds no audio in a known encoding.")
        self._stream = stream = streams[0]
        stream.codec_context.thread_count = 1
        self.rate: int = stream.codec_context.sample_rate
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise unreadable(f"The sample rate, {self.rate} Hz, is outside {MIN_RATE} to {MAX_RATE} Hz.")
        codec = stream.codec_context.name
        self.exact = self._container.format.name in _SAMPLE_EXACT and codec.startswith(("pcm_", "flac"))
        """Whether `declared_length` can be trusted and `blocks` can start anywhere."""
        self.lossless = codec.startswith(("pcm_", "flac", "alac", "wavpack", "ape", "shorten"))
        self._samples_per_tick = self.rate * (stream.time_base or 0)
        self.declared_length = max(0, round((stream.duration or 0) * self._samples_per_tick))
        """The length in samples that the header gives or suggests; 0 if it does not."""
        if codec == "flac":
            stream.codec_context.options = {"err_detect": "crccheck+explode"}

    def blocks(self, channel: int | None, start: int = 0) -> Iterator[np.ndarray]:
        """The audio from sample `start` on. It can be called once."""
        with self._input.blame():
            position = None if start and self.exact and self._seek(start) else 0
            for frame in self._frames():
                if frame.sample_rate != self.rate:
                    raise unreadable("The sample rate changes within the file.")
                if self.exact:
                    stated = round((frame.pts or 0) * self._samples_per_tick)
                    if stated > (start if position is None else position):
                        raise unreadable(f"The audio is damaged before {stated / self.rate:.2f} s.")
                    position = stated if position is None else position
                skip = max(0, start - (position or 0))
                position = (position or 0) + frame.samples
                if skip < frame.samples:
                    yield _mono(frame, channel)[skip:]

    def _seek(self, start: int) -> bool:
        try:
            self._container.seek(int(start / self._samples_per_tick), stream=self._stream)
        except av.error.PermissionError:  # FFmpeg's -1: the sample is not there, so read up to the end
            self._container.seek(0, stream=self._stream)
            return False
        return True

    def _frames(self) -> Iterator[av.AudioFrame]:
        """Skips the odd bad packet, as players do: tags and cut-off ends look like that."""
        n_bad = 0
        for n_packets, packet in enumerate(self._container.demux(self._stream)):
            if self._input.failure:
                return
            try:
                yield from self._stream.decode(packet)
            except av.InvalidDataError:
                n_bad += 1
                if n_bad > 2 + n_packets // 100:
                    raise


def _mono(frame: av.AudioFrame, channel: int | None) -> np.ndarray:
    raw = frame.to_ndarray()
    channels = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    if channel is not None:
        if not 0 <= channel < len(channels):
            raise unreadable(f"The audio has no channel {channel}: it has {len(channels)}, counted from 0.")
        channels = channels[channel : channel + 1]
    with np.errstate(over="ignore", invalid="ignore"):  # the caller looks for non-finite samples
        mono = channels[0].astype(np.float32)
        for other in channels[1:]:
            mono += other
        if raw.dtype.kind == "u":
            mono -= 128 * len(channels)
        full_scale = 1 if raw.dtype.kind == "f" else 1 << (8 * raw.itemsize - 1)
        mono /= np.float32(full_scale * len(channels))
    return mono


def _missing_wav_bytes(file: _Input, head: bytes) -> int:
    """How much of a WAV's data chunk lies past the end of the file. FFmpeg passes over that in silence."""
    file.seek(12)
    for _ in range(64):
        if len(chunk := file.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", chunk)
        if name == b"data":
            if head[12:16] == b"ds64":
                size = int.from_bytes(head[28:36], "little")
            elif any(size in sizes for sizes in _UNKNOWN_SIZES):
                break
            return max(0, file.position + size - file.size)
        file.seek(size + size % 2, io.SEEK_CUR)
    return 0
