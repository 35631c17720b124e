"""Every way of running layers gives what torch's own operators give, clip by clip, in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from speech_assets.codecs.checkpoint import Seeded
from speech_assets.codecs.dac_layers import decoder_layers, encoder_layers
from speech_assets.codecs.engine import (
    Conv,
    Elu,
    Network,
    Residual,
    Snake,
    Tanh,
    Upsample,
    convolution,
    jit,
    kernels,
    plain,
    toom_cook,
    tuned,
)
from speech_assets.codecs.engine.activations import activation
from speech_assets.codecs.engine.batches import BatchedNetwork
from speech_assets.codecs.engine.layers import output_steps


def expected(layers, clip):
    steps = clip.double().T
    for layer in layers:
        match layer:
            case Conv():
                left, right = layer.padding
                while layer.round_up and (left + steps.shape[1] + right - layer.span) % layer.stride:
                    right += 1
                mode = "constant" if layer.pad_mode == "zeros" else "reflect"
                lacking = max(0, max(left, right) + 1 - steps.shape[1])
                padded = functional.pad(functional.pad(steps, (0, lacking)), (left, right), mode)
                padded = padded[:, : padded.shape[1] - lacking]
                weights = layer.weight.double(), layer.bias.double()
                steps = functional.conv1d(padded, *weights, layer.stride, 0, layer.dilation)
            case Upsample():
                steps = functional.conv_transpose1d(
                    steps, layer.weight.double(), layer.bias.double(), layer.stride
                )
                steps = steps[:, layer.trim[0] : steps.shape[1] - layer.trim[1]]
            case Snake():
                alpha = layer.alpha.double()[:, None]
                steps = steps + (alpha * steps).sin() ** 2 / (alpha + 1e-9)
            case Elu():
                steps = functional.elu(steps)
            case Tanh():
                steps = steps.tanh()
            case Residual():
                shortcut = [layer.shortcut] if layer.shortcut else []
                steps = (expected(layer.branch, steps.T) + expected(shortcut, steps.T)).T
    return steps.T


def assert_close(actual, wanted, tolerance=1e-5):
    assert actual.shape == wanted.shape
    assert actual.dtype == torch.float32
    assert (actual - wanted).abs().max() <= tolerance * max(wanted.abs().max(), 1)


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def conv(n_in, n_out, taps, **geometry):
    return Conv(noise(n_out, n_in, taps) / (n_in * taps) ** 0.5, noise(n_out) / 4, **geometry)


@st.composite
def stacks(draw):
    """Encoders of one to four groups over two channels."""

    def activation_of(width):
        return draw(st.sampled_from([Elu(), Snake(1 + noise(width) / 2)]))

    def padding_of(total):
        left = draw(st.sampled_from([total, total // 2]))
        return {"padding": (left, total - left), "pad_mode": draw(st.sampled_from(["zeros", "reflect"]))}

    layers, width = [], 2
    for _ in range(draw(st.integers(1, 4))):
        other = draw(st.integers(1, 5))
        if draw(st.booleans()):
            taps, dilation = draw(st.sampled_from([1, 3, 7])), draw(st.sampled_from([1, 2, 3, 9]))
            wide = conv(width, other, taps, dilation=dilation, **padding_of((taps - 1) * dilation))
            branch = (activation_of(width), wide, activation_of(other), conv(other, width, 1))
            layers.append(Residual(branch, draw(st.sampled_from([None, conv(width, width, 1)]))))
        else:
            stride = draw(st.integers(1, 5))
            taps = draw(st.sampled_from([2 * stride, 2 * stride + 1]))
            padding = padding_of(stride + draw(st.integers(0, 1)))
            layers += [activation_of(width)] * draw(st.booleans())
            layers.append(conv(width, other, taps, stride=stride, round_up=draw(st.booleans()), **padding))
            width = other
    return layers


POINTS = [toom_cook.accurate_points(*case) for case in ((2, "float32"), (7, "float32"), (7, "bfloat16"))]
lengths = st.integers(1, 30) | st.integers(31, 1500)


@settings(max_examples=60)
@given(stacks(), lengths, st.sampled_from([None, *POINTS]), st.sampled_from([1, 10**4]))
def test_the_tuned_path_agrees_for_any_layers_points_and_tiles(layers, length, points, tile_values):
    def forced(n_out, n_in, taps, precision):
        return points if points and taps > 1 and points.outputs(taps) > 0 else None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(toom_cook, "cheapest_points", forced)
        patch.setattr(convolution, "TILE_VALUES", tile_values)
        patch.setattr(convolution, "TILE_ROWS", 1)
        assert tuned.grouped(layers)
        network = Network(layers)
    clip = noise(length, 2)
    [output] = network([clip])
    assert len(output) == output_steps(layers, length)
    if len(output):
        assert_close(output, expected(layers, clip), 3e-5)
    assert torch.equal(clip, noise(length, 2))


@given(stacks(), st.lists(lengths, min_size=1, max_size=6), st.sampled_from([1, 700, 10**5]))
def test_masked_batches_and_excerpts_agree_with_each_clip_alone(layers, clip_lengths, batch_steps):
    network = BatchedNetwork(layers, "cpu", torch.float32)
    network.shares_batches, network.batch_steps = True, batch_steps
    near = [length + extra for length in clip_lengths for extra in (0, 1 + length // 9)]
    clips = [noise(length, 2) for length in near if output_steps(layers, length)]
    for output, clip in zip(network(clips), clips, strict=True):
        assert_close(output, expected(layers, clip))


@pytest.mark.parametrize("batch_steps", [1, 10**4])
def test_a_decoder_agrees_in_excerpts_and_in_batches(batch_steps):
    layers = decoder_layers(Seeded(), "decoder", 6, 16, (5, 4, 2))
    network = BatchedNetwork(layers, "cpu", torch.float32)
    network.shares_batches, network.batch_steps = True, batch_steps
    clips = [noise(length, 6) for length in (1, 290, 300, 251)]
    for output, clip in zip(network(clips), clips, strict=True):
        assert_close(output, expected(layers, clip))


def test_an_encoder_wide_enough_for_every_shortcut_agrees():
    layers, last = encoder_layers(Seeded(), "encoder", 64, (2, 5, 4), 16)
    clip = noise(2000, 1) / 4
    assert_close(Network([*layers, last])([clip])[0], expected([*layers, last], clip))


def test_a_linear_map_folds_into_a_convolution():
    first, second, clip = conv(2, 5, 3), conv(5, 4, 1), noise(20, 2)
    folded = first.then(second.weight[..., 0], second.bias)
    assert_close(Network([folded])([clip])[0], expected([first, second], clip))


def activated(layer, values):
    """The kernel's activation of (steps, 1) values."""
    source = np.repeat(values.numpy(), kernels.padded_width(1), axis=1)[:, None, None]
    target = np.empty_like(source)
    kernels.transform(source, target, before=activation(layer, source.shape[3]))()
    return torch.from_numpy(target[:, 0, 0, :1])


EVERY_SIZE = torch.logspace(-6, 4, 5000)[:, None] * torch.tensor([1, -1]).repeat(2500)[:, None]


@pytest.mark.parametrize("alpha", [0.0, 1e-12, 1e-4, 0.3, -2.0, 40.0])
def test_the_kernels_snake_is_as_accurate_as_float32_at_any_size(alpha):
    layer = Snake(torch.tensor([alpha]))
    assert (
        (activated(layer, EVERY_SIZE) - expected([layer], EVERY_SIZE)).abs() < 1e-6 * EVERY_SIZE.abs()
    ).all()


def test_the_kernels_elu_is_as_accurate_as_float32_at_any_size():
    assert torch.allclose(activated(Elu(), EVERY_SIZE).double(), expected([Elu()], EVERY_SIZE), 3e-7, 0)


@pytest.mark.parametrize("layer", [Elu(), Snake(torch.ones(1))])
def test_an_activation_does_not_hide_nan(layer):
    assert activated(layer, torch.tensor([[torch.nan]])).isnan().all()


def test_a_kernel_refuses_arrays_that_it_would_overrun():
    product = kernels.Product(noise(1, 32, 16), noise(1, 16), "float32")
    with pytest.raises(ValueError, match="shape"):
        product(kernels.aligned(1, 7, 32), kernels.aligned(1, 6, 16))
    with pytest.raises(ValueError, match="shape"):
        kernels.transform(kernels.aligned(2, 1, 1, 16), kernels.aligned(1, 1, 1, 16))


def test_the_size_of_tiles_and_what_came_before_leave_the_bytes_alone(monkeypatch):
    layers, _ = encoder_layers(Seeded(), "encoder", 32, (2, 4), 16)
    clip = noise(5000, 1) / 4
    [alone] = Network(layers[:-1])([clip])
    monkeypatch.setattr(convolution, "TILE_VALUES", 1)
    monkeypatch.setattr(convolution, "TILE_ROWS", 1)
    assert torch.equal(Network(layers[:-1])([torch.full((7000, 1), torch.nan), clip])[1], alone)


@pytest.mark.parametrize(("lanes", "registers"), [(4, 32), (8, 16), (16, 32)], ids=["neon", "avx2", "avx512"])
def test_every_width_of_vector_agrees(monkeypatch, lanes, registers):
    other = replace(jit.processor(), lanes=lanes, registers=registers, multiplies_bfloat16=False)
    monkeypatch.setattr(jit, "processor", lambda: other)
    layers, last = encoder_layers(Seeded(), "encoder", 32, (4,), 5)
    layers, clip = [*layers, last], noise(400, 1) / 4
    assert_close(Network(layers)([clip])[0], expected(layers, clip))


@pytest.mark.parametrize("path", ["tuned", "tuned without bfloat16 instructions", "plain"])
def test_bfloat16_is_near_but_not_equal(monkeypatch, path):
    if "without" in path:
        other = replace(jit.processor(), multiplies_bfloat16=False)
        monkeypatch.setattr(jit, "processor", lambda: other)
    layers, last = encoder_layers(Seeded(), "encoder", 32, (2, 4), 16)
    layers, clip = [*layers, last], noise(400, 1) / 4
    network = (
        BatchedNetwork(layers, "cpu", torch.bfloat16)
        if path == "plain"
        else Network(layers, "cpu", "bfloat16")
    )
    wanted = expected(layers, clip)
    assert 1e-4 < (network([clip])[0] - wanted).norm() / wanted.norm() < 0.05


class TestRunningOutOfMemory:
    def limited(self, monkeypatch, most_steps, error):
        layers, run, sizes = [conv(2, 3, 3, padding=(1, 1))], plain.run, []

        def run_within_limit(layers, batch, lengths):
            sizes.append(len(batch) * batch.shape[2])
            if sizes[-1] > most_steps:
                raise error
            return run(layers, batch, lengths)

        monkeypatch.setattr(plain, "run", run_within_limit)
        network = BatchedNetwork(layers, "cpu", torch.float32)
        network.shares_batches = True
        return layers, network, sizes

    @pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
    def test_is_retried_smaller_and_remembered(self, monkeypatch, error):
        layers, network, sizes = self.limited(monkeypatch, 250, error)
        clips = [noise(length, 2) for length in (100, 900, 101, 99)]
        for output, clip in zip(network(clips), clips, strict=True):
            assert_close(output, expected(layers, clip))
        assert sizes[0] > 250
        sizes.clear()
        network(clips)
        assert max(sizes) <= 250

    def test_ends_the_run_when_nothing_fits(self, monkeypatch):
        _, network, _ = self.limited(monkeypatch, 0, torch.OutOfMemoryError())
        with pytest.raises(MemoryError, match="too little free memory"):
            network([noise(100, 2)])

    def test_is_not_confused_with_other_errors(self, monkeypatch):
        _, network, sizes = self.limited(monkeypatch, 0, RuntimeError("device-side assert"))
        with pytest.raises(RuntimeError, match="device-side"):
            network([noise(100, 2)])
        assert len(sizes) == 1


def test_convolutions_run_with_tf32_off(monkeypatch):
    seen, run = [], plain.run
    monkeypatch.setattr(
        plain, "run", lambda *args: seen.append(torch.backends.cudnn.allow_tf32) or run(*args)
    )
    BatchedNetwork([conv(2, 3, 3)], "cpu", torch.float32)([noise(9, 2)])
    assert seen == [False]
