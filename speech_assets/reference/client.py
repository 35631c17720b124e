"""Asks the makers' packages, in the reference environment, to encode, decode, save or be timed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from speech_assets.codecs import CodecConfig
from speech_assets.codecs.dualcodec.architecture import CONVNEXT_TAPS
from speech_assets.errors import SpeechAssetsError
from speech_assets.orchestration.pipes import run_script
from speech_assets.reference.agreement import Reference
from speech_assets.reference.export import makers_model

PYTHON_VARIABLE = "SPEECH_ASSETS_REFERENCE_PYTHON"
_SCRIPT = Path(__file__).with_name("makers.py")
_CHECKOUT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Timing:
    """One pass from files to codes, with the model already loaded."""

    batch_size: int
    wall_s: float
    peak_bytes: int
    """Of the largest process."""


def reference_python() -> Path:
    """The reference environment's interpreter."""
    if named := os.environ.get(PYTHON_VARIABLE):
        if not Path(named).is_file():
            raise SpeechAssetsError(f"{PYTHON_VARIABLE} names {named}, which is not a file.")
        return Path(named).absolute()
    for folder in (Path.cwd(), _CHECKOUT):
        if (python := folder / ".venv-reference" / "bin" / "python").is_file():
            return python
    raise SpeechAssetsError(
        "The makers' packages are not installed: run `make reference` in the speech-assets checkout, "
        f"or set {PYTHON_VARIABLE} to the Python of an environment that has them."
    )


def encode(config: CodecConfig, clips: Sequence[np.ndarray]) -> list[Reference]:
    """The makers' float32 encoding of each clip alone. Clips are mono, at the codec's rate."""
    with _session(config) as session:
        arrays = session.transform("encode", [np.asarray(clip, np.float32) for clip in clips])
        # DualCodec's semantic code reaches later frames' acoustic codes through a causal ConvNeXt.
        reach = session.model["kwargs"].get("convnext_layers", 0) * (CONVNEXT_TAPS - 1)
    return [Reference(*pair, reach) for pair in zip(arrays[::2], arrays[1::2], strict=True)]


def decode(config: CodecConfig, encodings: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The makers' audio for each (codebooks, frames)."""
    with _session(config) as session:
        return session.transform("decode", encodings)


def save_seeded(config: CodecConfig, clips: Sequence[np.ndarray], folder: Path) -> CodecConfig:
    """Has the makers' classes save a model of this one's sizes, and returns the config that loads it.

    Its weights are seeded, and its codebooks are drawn from what its encoder makes of the clips.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with _session(replace(config, codebooks=None)) as session:
        session.model["checkpoint"] = None
        saved = session.run("save", inputs=session.write(clips), folder=str(folder.absolute()))
    return replace(config, weights=saved)


def time_files(
    config: CodecConfig, files: Sequence[Path], batch_sizes: Sequence[int], *, processes: int, threads: int
) -> list[Timing]:
    """Times the makers' package. Each process encodes all the files.

    A lone process tries the batch sizes in order, until one is slower than the best before it.
    """
    with _session(config) as session:
        by_process = session.run(
            "time", files=list(map(str, files)), batch_sizes=batch_sizes, processes=processes, threads=threads
        )
    return [
        Timing(**{key: max(run[key] for run in runs) for key in runs[0]})
        for runs in zip(*by_process, strict=True)
    ]


@dataclass(frozen=True)
class _Session:
    python: Path
    folder: Path
    model: dict[str, Any]

    def run(self, task: str, **arguments: Any) -> Any:
        command = [str(self.python), "-I", str(_SCRIPT)]
        # Every file is local by now. The second setting holds even where a package calls torch.load itself.
        env = {"HF_HUB_OFFLINE": "1", "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1", "CUDA_VISIBLE_DEVICES": ""}
        if "threads" in arguments:
            env["OMP_NUM_THREADS"] = str(arguments["threads"])
        try:
            (result,) = run_script(command, {"task": task, "model": self.model, **arguments}, env)
        except SpeechAssetsError as error:
            if "ModuleNotFoundError" not in str(error):
                raise
            raise SpeechAssetsError(f"{error}. `make reference` installs the makers' packages.") from error
        return result

    def write(self, arrays: Sequence[np.ndarray]) -> str:
        np.savez(file := self.folder / "inputs.npz", *arrays)
        return str(file)

    def transform(self, task: str, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        file = self.folder / "outputs.npz"
        self.run(task, inputs=self.write(arrays), outputs=str(file))
        with np.load(file) as outputs:
            return [outputs[name] for name in outputs.files]


@contextmanager
def _session(config: CodecConfig) -> Iterator[_Session]:
    python = reference_python()
    with tempfile.TemporaryDirectory(prefix="speech-assets-reference-") as folder:
        yield _Session(python, Path(folder), makers_model(config, Path(folder)))
