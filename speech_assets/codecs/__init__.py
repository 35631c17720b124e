"""One module a codec, the convolution engine that they share, and weight loading.

Importing this package does not import torch: only `CodecFamily.describe` and `CodecFamily.load` may.
"""

from speech_assets.codecs.base import Codec, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.registry import Registry

CODECS = Registry(
    "codec",
    "speech_assets.codecs",
    {
        "dac": "speech_assets.codecs.dac:FAMILY",
        "dacvae": "speech_assets.codecs.dacvae:FAMILY",
        "encodec": "speech_assets.codecs.encodec:FAMILY",
        "dualcodec": "speech_assets.codecs.dualcodec:FAMILY",
    },
)

__all__ = ["CODECS", "Codec", "CodecConfig", "CodecFamily", "CodecSpec", "Weights"]
