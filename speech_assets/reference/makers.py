"""Runs the makers' own packages. The reference environment's Python executes this file through Dagster Pipes.

It imports nothing of speech_assets. The Pipes extras name a `task` (save, encode, decode or time), a `model`
and the task's arguments. Arrays travel in .npz files. No pickle is executed: torch reads only weights.
"""

import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import safetensors.torch
import soundfile
import torch
import torchaudio
from dagster_pipes import open_dagster_pipes
from torch import Tensor, nn
from torch.nn import functional as F

RSS_UNIT = 1 if sys.platform == "darwin" else 1024

torch.set_grad_enabled(False)


def flip_distance(points: Tensor, codebook: Tensor) -> Tensor:
    """How far each point is from the nearest border of its code's cell."""
    points, codebook = points.double(), codebook.double()
    squared = torch.cdist(points, codebook).square()
    best, codes = squared.min(1)
    apart = torch.cdist(codebook[codes], codebook).clamp(min=1e-12)
    return ((squared - best[:, None]) / (2 * apart)).scatter(1, codes[:, None], math.inf).amin(1).float()


def scatter_like(points: Tensor, count: int) -> Tensor:
    """Codebook entries that lie among the points."""
    return points[torch.randint(len(points), (count,))] + 0.5 * points.std(0) * torch.randn(
        count, points.shape[1]
    )


class Maker:
    """One package's model, called as its documentation says."""

    net: Any
    sample_rate: int
    file_name: str

    def __init__(self, model: dict) -> None:
        self.codebooks = model["codebooks"]
        self.build(model)
        self.net.eval()
        if model["checkpoint"]:
            self.load(model["checkpoint"])

    def build(self, model: dict) -> None:
        raise NotImplementedError

    def encode(self, audio: Tensor) -> Tensor:
        """(batch, 1, samples) to (batch, codebooks, frames), or to (batch, frames, dim)."""
        raise NotImplementedError

    def decode(self, codes: Tensor) -> Tensor:
        raise NotImplementedError("the makers have published no decoder")

    def resample(self, audio: Tensor, sample_rate: int) -> Tensor:
        return torchaudio.functional.resample(audio, sample_rate, self.sample_rate)

    def read(self, path: str) -> Tensor:
        audio, sample_rate = soundfile.read(path, dtype="float32", always_2d=True)
        return self.resample(torch.from_numpy(audio).mean(1)[None], sample_rate)[0]

    def wanted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return state

    def load(self, path: str) -> None:
        state = torch.load(path, map_location="cpu", weights_only=True)
        for newer, older in (("original0", "g"), ("original1", "v")):  # torch's two spellings of weight norm
            state = {
                k.replace(f"parametrizations.weight.{newer}", f"weight_{older}"): state[k] for k in state
            }
        for key in self.net.state_dict():
            if key.endswith("weight_v") and key[:-2] in state:  # the Hub's files have weight norm folded
                state[key] = state.pop(key[:-2])
                state[key[:-1] + "g"] = state[key].norm(dim=(1, 2), keepdim=True)
        self.net.load_state_dict(self.wanted(state), strict=True)

    def save(self, folder: Path) -> Path:
        torch.save(self.net.state_dict(), folder / self.file_name)
        return folder / self.file_name

    def _factorized(self) -> list[Any]:
        return [m for m in self.net.modules() if hasattr(m, "in_proj") and hasattr(m, "codebook")]

    def encode_with_margins(self, audio: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Also gives, for each code, the relative change in its latent that would make it another."""
        margins = []

        def measure(quantizer: Any, _: Any, output: tuple) -> None:
            margins.append(flip_distance(F.normalize(output[4][0].T), F.normalize(quantizer.codebook.weight)))

        hooks = [quantizer.register_forward_hook(measure) for quantizer in self._factorized()]
        encoding = self.encode(audio)[0]
        for hook in hooks:
            hook.remove()
        return encoding, margins

    def fill_codebooks(self, audio: Tensor) -> None:
        def fill(quantizer: Any, inputs: tuple) -> None:
            quantizer.in_proj.bias -= quantizer.in_proj(inputs[0]).mean((0, 2))
            points = quantizer.in_proj(inputs[0])[0].T
            quantizer.codebook.weight.copy_(scatter_like(points, quantizer.codebook_size))
            quantizer.out_proj.weight_g *= 0.3

        for quantizer in self._factorized():
            quantizer.register_forward_pre_hook(fill)
        self.encode(audio)


class Dac(Maker):
    file_name = "weights.pth"

    def build(self, model: dict) -> None:
        import dac

        self.net = dac.DAC(**model["kwargs"])
        self.sample_rate = self.net.sample_rate

    def resample(self, audio: Tensor, sample_rate: int) -> Tensor:
        from audiotools import AudioSignal

        return AudioSignal(audio, sample_rate).resample(self.sample_rate).audio_data[0]

    def encode(self, audio: Tensor) -> Tensor:
        return self.net.encode(self.net.preprocess(audio, self.sample_rate), self.codebooks)[1]

    def decode(self, codes: Tensor) -> Tensor:
        return self.net.decode(self.net.quantizer.from_codes(codes)[0])

    def save(self, folder: Path) -> Path:
        return self.net.save(folder / self.file_name, package=False)


class DacVae(Maker):
    """Its makers publish no package. Their encoder is DAC's class, and the mean is half of one projection."""

    file_name = "weights.pth"

    def build(self, model: dict) -> None:
        from dac.model.dac import Encoder
        from dac.nn.layers import WNConv1d

        self.kwargs = kwargs = model["kwargs"]
        self.sample_rate = kwargs["sample_rate"]
        self.net = nn.Module()
        self.net.encoder = Encoder(kwargs["encoder_dim"], kwargs["encoder_rates"], kwargs["latent_dim"])
        in_proj = WNConv1d(kwargs["latent_dim"], 2 * kwargs["codebook_dim"], kernel_size=1)
        self.net.quantizer = nn.ModuleDict({"in_proj": in_proj})

    def wanted(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            key: value for key, value in state.items() if key.startswith(("encoder.", "quantizer.in_proj."))
        }

    def encode(self, audio: Tensor) -> Tensor:
        audio = F.pad(audio, (0, -audio.shape[-1] % math.prod(self.kwargs["encoder_rates"])), "reflect")
        return self.net.quantizer.in_proj(self.net.encoder(audio)).chunk(2, dim=1)[0].transpose(1, 2)

    def save(self, folder: Path) -> Path:
        torch.save(
            {"state_dict": self.net.state_dict(), "metadata": {"kwargs": self.kwargs}},
            folder / self.file_name,
        )
        return folder / self.file_name


class Encodec(Maker):
    file_name = "encodec_24khz.th"
    sample_rate = 24000

    def build(self, model: dict) -> None:
        from encodec import EncodecModel, modules, quantization

        seanet, quantizer = model["kwargs"]["seanet"], model["kwargs"]["quantizer"]
        self.net = EncodecModel(
            modules.SEANetEncoder(causal=True, **seanet),
            modules.SEANetDecoder(causal=True, **seanet),
            quantization.ResidualVectorQuantizer(**quantizer),
            target_bandwidths=[],
            sample_rate=self.sample_rate,
            channels=1,
        )
        if self.codebooks:
            self.net.bandwidth = self.codebooks * self.net.quantizer.get_bandwidth_per_quantizer(
                self.net.frame_rate
            )

    def encode(self, audio: Tensor) -> Tensor:
        return self.net.encode(audio)[0][0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.net.decode([(codes, None)])

    def encode_with_margins(self, audio: Tensor) -> tuple[Tensor, list[Tensor]]:
        latents: list[Tensor] = []
        with self.net.encoder.register_forward_hook(lambda _, __, output: latents.append(output[0].T)):
            codes = self.encode(audio)[0]
        residual, margins = latents[0], []
        for row, layer in zip(codes, self.net.quantizer.vq.layers, strict=False):
            margins.append(flip_distance(residual, layer.codebook) / latents[0].norm(dim=1))
            residual = residual - layer.codebook[row]
        return codes, margins

    def fill_codebooks(self, audio: Tensor) -> None:
        # Entries are blends of frames. Copies of frames would leave nothing for the later of 32 codebooks,
        # whose entries would then differ by less than float32 rounds a distance to.
        residual = self.net.encoder(audio)
        for layer in self.net.quantizer.vq.layers:
            frames, centre = residual[0].T, residual[0].mean(1)
            blends = torch.randn(layer.codebook_size, len(frames)) @ (frames - centre) / len(frames) ** 0.5
            layer.codebook.copy_(centre + 0.3 * blends)
            layer._codebook.inited.fill_(1)
            residual = residual - layer.decode(layer.encode(residual))


class DualCodec(Maker):
    file_name = "dualcodec_12hz_16384_4096.safetensors"
    statistics_name = "w2vbert2_mean_var_stats_emilia.pt"
    sample_rate = 24000

    def build(self, model: dict) -> None:
        import dualcodec
        from dualcodec.model_codec.dac_layers import WNConv1d

        self.net = dualcodec.DualCodec(**model["kwargs"])
        self.statistics = Path(model["statistics"])
        self.inference = dualcodec.Inference(
            self.net,
            str(self.statistics.parent),
            model["w2v_bert"],
            device="cpu",
            autocast=False,
            meanvar_fname=self.statistics.name,
        )
        # The makers' class takes w2v-bert's width to be 1,024, which a narrow checkpoint's is not.
        width = self.inference.semantic_cfg.semantic_model.config.hidden_size
        self.net.convnext_encoder[0] = WNConv1d(
            width, self.net.convnext_encoder[0].out_channels, kernel_size=1
        )

    def _factorized(self) -> list[Any]:
        return [*self.net.semantic_vq.quantizers, *self.net.dac.quantizer.quantizers]

    def encode(self, audio: Tensor) -> Tensor:
        # The package runs w2v-bert in float16 whatever its `autocast` flag says.
        with mock.patch("torch.autocast", lambda **_: nullcontext()):
            codes = self.inference.encode(audio, n_quantizers=self.codebooks)
        return torch.cat([part for part in codes if part is not None], dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        return self.inference.decode(codes[:, :1], codes[:, 1:] if codes.shape[1] > 1 else None)

    def fill_codebooks(self, audio: Tensor) -> None:
        semantic = self.inference.semantic_cfg

        def normalize(_: Any, __: Any, output: Any) -> None:
            features = output.hidden_states[semantic.output_idx][0]
            semantic.mean, semantic.std = features.mean(0), features.std(0)

        semantic.semantic_model.register_forward_hook(normalize)
        super().fill_codebooks(audio)

    def save(self, folder: Path) -> Path:
        semantic = self.inference.semantic_cfg
        safetensors.torch.save_model(self.net, str(folder / self.file_name))
        torch.save({"mean": semantic.mean, "var": semantic.std.square()}, folder / self.statistics_name)
        return folder


MAKERS = {"dac": Dac, "dacvae": DacVae, "encodec": Encodec, "dualcodec": DualCodec}


def make(model: dict) -> Maker:
    return MAKERS[model["codec"]](model)


def read_arrays(path: str) -> list[Tensor]:
    with np.load(path) as arrays:
        return [torch.from_numpy(arrays[name]) for name in arrays.files]


def save(model: dict, inputs: str, folder: str) -> str:
    """Saves seeded weights in which every kind of parameter matters, with codebooks fitted to the inputs."""
    torch.manual_seed(0)
    maker = make(model)
    parameters = dict(maker.net.named_parameters())
    for name, parameter in parameters.items():
        if name.endswith("alpha"):
            parameter.uniform_(0.5, 2.0)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.03)
        elif name.endswith("norm.weight"):
            parameter.uniform_(0.8, 1.2)
        elif name.endswith("weight_g"):
            _, inputs_width, taps = parameters[name[:-1] + "v"].shape
            gain = 10 if inputs_width == 1 else 0.5 if taps == 1 or "decoder" in name else 1
            parameter.uniform_(0.8 * gain, 1.2 * gain)
    maker.fill_codebooks(torch.cat(read_arrays(inputs))[None, None])
    return str(maker.save(Path(folder)))


def encode(model: dict, inputs: str, outputs: str) -> None:
    """Each clip alone. The outputs alternate: an encoding, then its margins."""
    maker, arrays = make(model), []
    for clip in read_arrays(inputs):
        encoding, margins = maker.encode_with_margins(clip[None, None])
        arrays += [encoding.numpy(), torch.stack(margins).numpy() if margins else np.empty(0, np.float32)]
    np.savez(outputs, *arrays)


def decode(model: dict, inputs: str, outputs: str) -> None:
    maker = make(model)
    np.savez(outputs, *(maker.decode(codes.long()[None])[0, 0].numpy() for codes in read_arrays(inputs)))


def time_process(
    model: dict, files: list[str], batch_sizes: list[int], threads: int, start: Any
) -> list[dict]:
    """Files to codes at each batch size, stopping once a larger one is slower. Like lengths go together."""
    torch.set_num_threads(threads)
    maker = make(model)
    files = sorted(files, key=lambda path: soundfile.info(path).duration)
    for _ in range(3):  # TorchScript optimizes Snake during its first calls
        maker.encode(maker.read(files[0])[None, None, : maker.sample_rate // 4])
    runs: list[dict] = []
    for batch_size in batch_sizes:
        start.wait()
        began = time.perf_counter()
        for first in range(0, len(files), batch_size):
            clips = [maker.read(path) for path in files[first : first + batch_size]]
            maker.encode(nn.utils.rnn.pad_sequence(clips, batch_first=True)[:, None])
        wall_s = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        runs.append({"batch_size": batch_size, "wall_s": wall_s, "peak_bytes": peak * RSS_UNIT})
        if start.parties == 1 and wall_s > min(run["wall_s"] for run in runs):
            break
    return runs


def time_files(model: dict, files: list[str], batch_sizes: list[int], processes: int, threads: int) -> list:
    """Every process encodes all the files, from the same moment, so that the load is even."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(processes, context) as pool:
        start = manager.Barrier(processes, timeout=600)
        futures = [
            pool.submit(time_process, model, files, batch_sizes, threads, start) for _ in range(processes)
        ]
        return [future.result() for future in futures]


if __name__ == "__main__":
    with open_dagster_pipes() as pipes:
        arguments = dict(pipes.extras)
        tasks: dict[str, Any] = {"save": save, "encode": encode, "decode": decode, "time": time_files}
        pipes.report_custom_message(tasks[arguments.pop("task")](**arguments))
