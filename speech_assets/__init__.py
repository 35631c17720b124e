"""Turns speech corpora into datasets of neural codec tokens, and accounts for every sample."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speech_assets.building import build
    from speech_assets.encoder import Encoder
    from speech_assets.errors import SpeechAssetsError
    from speech_assets.frames import drops, why
    from speech_assets.loaders.buckets import BucketedLatents
    from speech_assets.loaders.captions import SpokenCaptions
    from speech_assets.release import Release, open_release

__all__ = [
    "BucketedLatents",
    "Encoder",
    "Release",
    "SpeechAssetsError",
    "SpokenCaptions",
    "build",
    "drops",
    "open_release",
    "why",
]

_MODULES = {
    "BucketedLatents": "loaders.buckets",
    "Encoder": "encoder",
    "Release": "release",
    "SpeechAssetsError": "errors",
    "SpokenCaptions": "loaders.captions",
    "build": "building",
    "drops": "frames",
    "open_release": "release",
    "why": "frames",
}


def __getattr__(name: str) -> Any:
    """Each name is imported when it is first used, so that importing the package costs nothing."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
