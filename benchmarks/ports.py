"""Further peers: transformers' ports, and the same exported to ONNX Runtime. DualCodec has neither.

They hold our weights, use every core, and take one clip at a time, since padding would change their codes.
"""

import io
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime
import torch

from benchmarks.codecs import Pass, peak_bytes
from speech_assets.audio.resample import resample
from speech_assets.codecs import CodecConfig
from speech_assets.reference.ports import PORTS, Port, port
from speech_assets.stages.tasks import Clip

Encode = Callable[[np.ndarray], np.ndarray]


def time_ports(
    config: CodecConfig, clips: Sequence[Clip], rate: int, threads: int
) -> Iterator[tuple[str, Pass]]:
    """Each runs in a process of its own."""
    if config.name in PORTS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            for name in _RUNTIMES:
                yield name, pool.submit(_time, name, config, clips, rate, threads).result()


def _time(runtime: str, config: CodecConfig, clips: Sequence[Clip], rate: int, threads: int) -> Pass:
    torch.set_num_threads(threads)
    example = np.zeros((1, 1, rate + 1), np.float32)
    encode = _RUNTIMES[runtime](port(config), example, threads)
    encode(example)
    began = time.perf_counter()
    encodings = [encode(resample(clip.waveform(), rate)[None, None]) for clip in clips]
    return Pass(time.perf_counter() - began, peak_bytes(), encodings)


def _eager(model: Port, example: np.ndarray, threads: int) -> Encode:
    return torch.inference_mode()(lambda audio: model(torch.tensor(audio)).numpy())


def _onnx(model: Port, example: np.ndarray, threads: int) -> Encode:
    graph, inputs = io.BytesIO(), (torch.from_numpy(example),)
    with warnings.catch_warnings(action="ignore"):  # the tracer warns of every length that it sees compared
        torch.onnx.export(
            model, inputs, graph, dynamo=False, input_names=["audio"], dynamic_axes={"audio": {2: "samples"}}
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
    return lambda audio: session.run(None, {"audio": audio})[0]


_RUNTIMES = {"transformers": _eager, "ONNX Runtime": _onnx}
