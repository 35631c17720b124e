"""Further peers for DAC and EnCodec: transformers' ports, and the same exported to ONNX Runtime.

They have their own random weights, so they are timed and not compared. Each takes one clip at a time.
"""

import io
import multiprocessing
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

from benchmarks.codecs import peak_bytes, read
from speech_assets.codecs import CodecConfig

Encode = Callable[[np.ndarray], object]


class Port(torch.nn.Module):
    """(1, 1, samples), a whole number of hops, to codes."""

    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.name, self.codebooks = config.name, config.codebooks or 1
        if config.name == "dac":
            self.model = transformers.DacModel(transformers.DacConfig(sampling_rate=44100))
        else:
            self.model = transformers.EncodecModel(transformers.EncodecConfig())
        self.rate, self.hop = self.model.config.sampling_rate, self.model.config.hop_length

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        if self.name == "dac":
            return self.model.encode(audio, n_quantizers=self.codebooks).audio_codes
        return self.model.quantizer.encode(self.model.encoder(audio), bandwidth=0.75 * self.codebooks)


def time_ports(config: CodecConfig, files: Sequence[Path], threads: int) -> dict[str, tuple[float, int]]:
    """Each port's seconds and peak bytes, from a process of its own."""
    if config.name not in ("dac", "encodec"):
        return {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return {name: pool.submit(_time, name, config, files, threads).result() for name in _RUNTIMES}


@torch.no_grad()
def _time(runtime: str, config: CodecConfig, files: Sequence[Path], threads: int) -> tuple[float, int]:
    torch.set_num_threads(threads)
    port = Port(config).eval()
    encode = _RUNTIMES[runtime](port, threads)
    encode(np.zeros((1, 1, 32 * port.hop), np.float32))
    began = time.perf_counter()
    for file in files:
        clip = read(file, port.rate)
        encode(np.pad(clip, (0, -len(clip) % port.hop))[None, None])
    return time.perf_counter() - began, peak_bytes()


def _eager(port: Port, threads: int) -> Encode:
    return lambda audio: port(torch.from_numpy(audio))


def _onnx(port: Port, threads: int) -> Encode:
    graph, example = io.BytesIO(), (torch.zeros(1, 1, 32 * port.hop),)
    with warnings.catch_warnings(action="ignore"):  # the tracer warns of every length that it sees compared
        torch.onnx.export(
            port, example, graph, dynamo=False, input_names=["audio"], dynamic_axes={"audio": {2: "samples"}}
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
    return lambda audio: session.run(None, {"audio": audio})


_RUNTIMES = {"transformers": _eager, "ONNX Runtime": _onnx}
