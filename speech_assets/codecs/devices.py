"""Which devices a build encodes on."""

import platform
import re
import shutil
import sys
from pathlib import Path

from speech_assets.errors import SpeechAssetsError

DEVICE_CHOICE = re.compile(r"auto|cpu|mps|cuda(:\d+)?")
_GPU_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA, AMD's ROCm, WSL


def available_devices(choice: str = "auto") -> list[str]:
    """For `auto`: every CUDA GPU, or else Apple's GPU, or else the CPU.

    `cpu`, `cuda`, `cuda:N` and `mps` insist on that kind. torch is imported only if there may be a GPU.
    """
    choice = choice.strip().lower()
    if not DEVICE_CHOICE.fullmatch(choice):
        raise SpeechAssetsError(f"There is no device {choice!r}: choose auto, cpu, cuda, cuda:N or mps.")
    if choice == "cpu":
        return ["cpu"]
    gpus = _gpus() if _may_have_gpu() else []
    if choice == "auto":
        return gpus or ["cpu"]
    chosen = [gpu for gpu in gpus if choice in (gpu, gpu.partition(":")[0])]
    if not chosen:
        found = ", ".join(gpus) or "no GPU"
        raise SpeechAssetsError(
            f"The device {choice} was asked for, but torch finds {found} on this machine."
        )
    return chosen


def _may_have_gpu() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    return any(Path(file).exists() for file in _GPU_DEVICE_FILES) or shutil.which("nvidia-smi") is not None


def _gpus() -> list[str]:
    import torch

    if torch.backends.mps.is_available():
        return ["mps"]
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
