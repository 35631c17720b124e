"""One reader a corpus layout, all yielding the same `Sample`."""

from speech_assets.registry import Registry
from speech_assets.sources.base import Credit, Source

SOURCES = Registry(
    "source kind",
    "speech_assets.sources",
    {
        "librispeech": "speech_assets.sources.librispeech:LibriSpeech",
        "common_voice": "speech_assets.sources.common_voice:CommonVoice",
        "manifest": "speech_assets.sources.manifest:Manifest",
        "folder": "speech_assets.sources.folder:Folder",
        "ljspeech": "speech_assets.sources.ljspeech:LJSpeech",
        "lhotse": "speech_assets.sources.lhotse:Lhotse",
        "huggingface": "speech_assets.sources.huggingface:HuggingFace",
        "webdataset": "speech_assets.sources.webdataset:WebDataset",
        "captions": "speech_assets.sources.captions:Captions",
        "latent_tars": "speech_assets.sources.latent_tars:LatentTars",
    },
)

__all__ = ["SOURCES", "Credit", "Source"]
