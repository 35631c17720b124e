"""The convolution engine: a codec describes its layers, and a `Network` runs them on a device."""

from speech_assets.codecs.engine.layers import Conv, Elu, Layer, Residual, Snake, Tanh, Upsample
from speech_assets.codecs.engine.network import Network

__all__ = ["Conv", "Elu", "Layer", "Network", "Residual", "Snake", "Tanh", "Upsample"]
