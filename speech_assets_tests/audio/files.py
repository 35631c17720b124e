"""Makes synthetic audio files in any encoding."""

import av
import numpy as np


def noise(n_samples, n_channels=1, seed=0):
    """16-bit values in floats, shaped (channels, samples), so that lossless files hold them exactly."""
    values = np.random.default_rng(seed).integers(-8000, 8000, (n_channels, n_samples))
    return (values / 32768).astype(np.float32)


def encode(path, channels, rate=16_000, codec="pcm_s16le", container=None, **options):
    layout = {1: "mono", 2: "stereo", 6: "5.1", 16: "hexadecagonal"}[len(channels)]
    with av.open(str(path), "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        interleaved = np.ascontiguousarray(channels.T, np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=layout)
        frame.sample_rate, frame.pts = rate, 0
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def sphere(path, samples, rate=16_000):
    fields = {"sample_count": len(samples), "sample_rate": rate, "channel_count": 1, "sample_n_bytes": 2}
    lines = [f"{name} -i {value}" for name, value in fields.items()]
    header = "\n".join(["NIST_1A", "   1024", *lines, "sample_byte_format -s2 01", "end_head", ""])
    path.write_bytes(header.encode().ljust(1024) + (samples * 32768).astype("<i2").tobytes())
    return path
