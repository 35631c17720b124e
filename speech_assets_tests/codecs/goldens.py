"""What the makers' packages make of synthetic speech with `untrained` weights, at full size.

`make goldens` writes the files again. That is needed when the seeded weights or the speech change, and for
no other reason.
"""

from pathlib import Path

import numpy as np

from speech_assets.codecs import CodecConfig
from speech_assets.reference.agreement import TOLERANCE, Reference
from speech_assets_tests.codecs.speech import babble, describe

FOLDER = Path(__file__).with_name("golden")
SECONDS = {"dac": 3.0, "dacvae": 2.0, "encodec": 4.0, "dualcodec": 6.0}
DECODED_FRAMES = 6
THINNING = 11
"""Of latents and audio, one value in so many is kept. Being prime, it visits every channel and phase."""


def config(name):
    return CodecConfig(name, "untrained", codebooks=8 if name == "encodec" else None)


def speech(name):
    """It ends within a frame."""
    rate = describe(config(name)).sample_rate
    return babble(round(SECONDS[name] * rate) + 77, rate)


def thinned(values):
    return values.ravel()[::THINNING]


def read(name):
    """The makers' encoding, and their decoding of its first frames."""
    with np.load(FOLDER / f"{name}.npz") as file:
        margins = np.where(file["near_ties"], 0.0, TOLERANCE)
        return Reference(file["encoding"], margins, int(file["reach"])), file["audio"]


def write(name):
    from speech_assets.reference import client

    [theirs] = client.encode(config(name), [speech(name)])
    if theirs.margins.size:
        encoding = theirs.encoding.astype(np.int16)
        [audio] = client.decode(config(name), [encoding[:, :DECODED_FRAMES]])
    else:  # DAC-VAE's makers have no package, and so no decoder to compare with
        encoding, audio = thinned(theirs.encoding), np.empty(0, np.float32)
    FOLDER.mkdir(exist_ok=True)
    arrays = {"encoding": encoding, "near_ties": theirs.margins < TOLERANCE, "audio": thinned(audio)}
    np.savez_compressed(FOLDER / f"{name}.npz", reach=theirs.reach, **arrays)


if __name__ == "__main__":
    for codec in SECONDS:
        write(codec)
