"""Writes waveforms as 16-bit audio files. The same waveform always gives the same bytes."""

import io
import os
import wave

import av
import numpy as np

from speech_assets.audio.waveform import Waveform


def write_wav(path: str | os.PathLike[str], waveform: Waveform) -> None:
    with open(path, "wb") as file:  # noqa: PTH123
        file.write(to_wav(waveform))


def to_wav(waveform: Waveform) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as writer:
        writer.setparams((1, 2, waveform.rate, len(waveform.samples), "NONE", ""))
        writer.writeframes(_pcm16(waveform).tobytes())
    return buffer.getvalue()


def to_flac(waveform: Waveform) -> bytes:
    buffer = io.BytesIO()
    # `bitexact` leaves FFmpeg's version out of the file.
    with av.open(buffer, "w", format="flac", container_options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("flac", rate=waveform.rate, layout="mono", format="s16")
        container.start_encoding()
        if len(waveform.samples):
            frame = av.AudioFrame.from_ndarray(_pcm16(waveform)[None], format="s16", layout="mono")
            frame.sample_rate, frame.pts = waveform.rate, 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return buffer.getvalue()


def _pcm16(waveform: Waveform) -> np.ndarray:
    return np.clip(np.rint(waveform.samples * 32768), -32768, 32767).astype(np.int16)
