"""One module an output: its settings, writing, reading back and expectations. A preset names one."""

from speech_assets.registry import Registry

FORMATS = Registry(
    "preset",
    "speech_assets.formats",
    {
        "dac_3cb": "speech_assets.formats.dac_3cb:Dac3cb",
        "common_voice_encodec": "speech_assets.formats.common_voice_encodec:CommonVoiceEncodec",
        "cc3m_dualcodec": "speech_assets.formats.cc3m_dualcodec:Cc3mDualCodec",
        "dacvae_buckets": "speech_assets.formats.dacvae_buckets:DacVaeBuckets",
    },
)
