"""The first 17 Conformer layers of w2v-bert 2.0. DualCodec reads no later one, so none is loaded."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from speech_assets.codecs.base import Precision
from speech_assets.codecs.checkpoint import Checkpoint, Parameters
from speech_assets.codecs.dualcodec.features import FEATURE_DIM
from speech_assets.codecs.dualcodec.rows import FeedForward, Layers, by_tiles
from speech_assets.codecs.linear import Linear
from speech_assets.codecs.weights import read_config
from speech_assets.errors import SpeechAssetsError

N_LAYERS = 17
_CPU_QUERIES = 48  # at once, which keeps the (heads, queries, keys) table of scores in the cache
_GPU_QUERIES = 1024
_KEYS_AT_ONCE = 64  # the product is fastest with a multiple of this
_REQUIRED_CONFIG = {"position_embeddings_type": "relative_key", "hidden_act": "swish"}

_swish = partial(functional.silu, inplace=True)


@dataclass(frozen=True)
class Sizes:
    """Named as in transformers' configuration."""

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    conv_depthwise_kernel_size: int
    left_max_position_embeddings: int
    right_max_position_embeddings: int
    layer_norm_eps: float


@dataclass(frozen=True)
class _Batch:
    """Clips laid end to end. A clip's last step may be half padding: it then sees, but is not seen."""

    lengths: list[int]
    whole: list[int]
    halves: list[int]
    """The rows of those last steps."""


class W2vBert:
    def __init__(self, sizes: Sizes, parameters: Parameters, device: str, precision: Precision) -> None:
        self.width, self._device = sizes.hidden_size, device
        layers = Layers(parameters, device, precision, sizes.layer_norm_eps)
        self._norm = layers.norm("feature_projection.layer_norm", FEATURE_DIM)
        self._projection = layers.dense("feature_projection.projection", FEATURE_DIM, self.width)
        self._blocks = [_Conformer(layers, f"encoder.layers.{index}", sizes) for index in range(N_LAYERS)]
        parameters.finish(ignore=_is_unused)

    @classmethod
    def read(cls, config_file: str, weights_file: str, device: str, precision: Precision) -> "W2vBert":
        config = read_config(config_file)
        unfit = [key for key, value in _REQUIRED_CONFIG.items() if config.get(key) != value]
        unfit += [field.name for field in fields(Sizes) if type(config.get(field.name)) is not field.type]
        if unfit:
            raise SpeechAssetsError(f"{config_file} is not w2v-bert 2.0's: see its {unfit[0]}.")
        sizes = Sizes(*(config[field.name] for field in fields(Sizes)))
        return cls(sizes, Checkpoint.read(weights_file), device, precision)

    def __call__(self, clips: Sequence[tuple[Tensor, int]]) -> Sequence[Tensor]:
        """Maps what `features` gives for each clip to (steps, width)."""
        lengths, whole = [len(steps) for steps, _ in clips], [count for _, count in clips]
        halves = [sum(lengths[: i + 1]) - 1 for i in range(len(clips)) if whole[i] < lengths[i]]
        batch = _Batch(lengths, whole, halves)
        rows = torch.cat([steps for steps, _ in clips]).to(self._device)
        rows = by_tiles(lambda tile: self._projection(self._norm(tile)), rows)
        rows[halves] = 0
        for block in self._blocks:
            rows = block(rows, batch)
        return rows.split(lengths)


def _is_unused(name: str) -> bool:
    layer = re.match(r"encoder\.layers\.(\d+)\.", name)
    return int(layer[1]) >= N_LAYERS if layer else name == "masked_spec_embed"


class _Conformer:
    """Half a feed-forward, attention, a gated convolution and the other half, each added to the rows."""

    def __init__(self, layers: Layers, name: str, sizes: Sizes) -> None:
        width = sizes.hidden_size

        def half_feed_forward(part: str) -> FeedForward:
            names = f"{name}.{part}.intermediate_dense", f"{name}.{part}.output_dense"
            return layers.feed_forward(names, width, sizes.intermediate_size, _swish, gain=0.5)

        self._first_norm, self._first = (
            layers.norm(f"{name}.ffn1_layer_norm", width),
            half_feed_forward("ffn1"),
        )
        self._attention_norm = layers.norm(f"{name}.self_attn_layer_norm", width)
        self._attention = _Attention(layers, f"{name}.self_attn", sizes)
        conv = f"{name}.conv_module"
        self._conv_norm = layers.norm(f"{conv}.layer_norm", width)
        self._gate = layers.linear(layers.matrix(f"{conv}.pointwise_conv1", width, 2 * width, taps=(1,)))
        taps = sizes.conv_depthwise_kernel_size
        self._filter = layers.depthwise(f"{conv}.depthwise_conv", width, taps, bias=False)
        self._filter_norm = layers.norm(f"{conv}.depthwise_layer_norm", width)
        self._mix = layers.linear(layers.matrix(f"{conv}.pointwise_conv2", width, width, taps=(1,)))
        self._last_norm, self._last = layers.norm(f"{name}.ffn2_layer_norm", width), half_feed_forward("ffn2")
        self._final_norm = layers.norm(f"{name}.final_layer_norm", width)

    def __call__(self, rows: Tensor, batch: _Batch) -> Tensor:
        rows = by_tiles(lambda tile: self._first.add_to(tile, self._first_norm(tile)), rows)
        projected = by_tiles(lambda tile: self._attention.project(self._attention_norm(tile)), rows)
        rows = by_tiles(self._attention.output.add_to, rows, self._attention.attend(projected, batch))
        gated = by_tiles(lambda tile: functional.glu(self._gate(self._conv_norm(tile))), rows)
        gated[batch.halves] = 0
        filtered = self._filter(gated, batch.lengths)
        rows = by_tiles(
            lambda tile, it: self._mix.add_to(tile, _swish(self._filter_norm(it))), rows, filtered
        )
        return by_tiles(lambda tile: self._final_norm(self._last.add_to(tile, self._last_norm(tile))), rows)


class _Attention:
    """A query scores each key, and also an embedding of their distance, clamped to a few steps either way."""

    def __init__(self, layers: Layers, name: str, sizes: Sizes) -> None:
        width, self._heads = sizes.hidden_size, sizes.num_attention_heads
        self._left, self._right = sizes.left_max_position_embeddings, sizes.right_max_position_embeddings
        parts = [f"{name}.linear_{part}" for part in "qkv"]
        self.project = layers.linear(
            torch.cat([layers.matrix(part, width, width) for part in parts]),
            torch.cat([layers.parameters.bias(part, width) for part in parts]),
        )
        self.output = layers.dense(f"{name}.linear_out", width, width)
        head_dim = width // self._heads
        self._scale = head_dim**-0.5
        # One more distance stands for the keys that must not be seen.
        distances = layers.matrix(f"{name}.distance_embedding", head_dim, self._left + 1 + self._right)
        unseen = functional.pad(torch.zeros(len(distances)), (0, 1), value=-torch.inf)
        distances = functional.pad(distances * self._scale, (0, 0, 0, 1)).expand(self._heads, -1, -1)
        self._by_distance = Linear(distances, unseen, layers.device, "float32")
        self._device = layers.device

    def attend(self, projected: Tensor, batch: _Batch) -> Tensor:
        """(rows, 3 × width) to (rows, width), clip by clip."""
        at_once = _CPU_QUERIES if projected.is_cpu else _GPU_QUERIES
        attended = projected.new_zeros(len(projected), projected.shape[1] // 3)
        clips = zip(projected.split(batch.lengths), attended.split(batch.lengths), batch.whole, strict=True)
        for clip, result, n_keys in clips:
            queries, keys, values = clip.view(len(clip), 3, self._heads, -1).permute(1, 2, 0, 3)
            keys = functional.pad(keys[:, :n_keys] * self._scale, (0, 0, 0, -n_keys % _KEYS_AT_ONCE))
            by_key = Linear(keys, None, self._device, "float32")
            blend = Linear(values[:, :n_keys].mT, None, self._device, "float32")
            heads = result.view(len(clip), self._heads, -1).transpose(0, 1)
            for first in range(0, len(clip), at_once):
                some = queries[:, first : first + at_once]
                distances = self._distances(first, some.shape[1], n_keys, keys.shape[1])
                scores = self._by_distance(some).gather(2, distances.expand(self._heads, -1, -1))
                weights = by_key.add_to(scores, some).softmax(dim=2)
                blend.add_to(heads[:, first : first + at_once], weights[..., :n_keys])
        return attended

    def _distances(self, first: int, n_queries: int, n_keys: int, padded: int) -> Tensor:
        """(queries, padded keys): which embedding each pair takes."""
        queries = torch.arange(first, first + n_queries, device=self._device)
        distances = torch.arange(padded, device=self._device) - queries[:, None]
        distances.clamp_(-self._left, self._right).add_(self._left)
        distances[:, n_keys:] = self._left + 1 + self._right
        return distances
