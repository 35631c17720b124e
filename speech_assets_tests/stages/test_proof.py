import io

import av
import numpy as np
import pytest

from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.formats.suites import ChecksFailed
from speech_assets.sample import Audio, Blob
from speech_assets.stages import proof, tasks

RATE = 16000


def through_opus(samples, folder):
    """A real codec, at the lowest rate that it has."""
    with av.open(buffer := io.BytesIO(), "w", "ogg") as file:
        stream = file.add_stream("libopus", RATE, layout="mono", bit_rate=6000)
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate = RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    (folder / "clip.opus").write_bytes(buffer.getvalue())
    return resample(decode(Audio(Blob(str(folder / "clip.opus"))), 60), RATE)


@pytest.fixture
def speech(shared_data):
    return sorted((shared_data / "librispeech").rglob("*.flac"))[:6]


def test_a_poor_but_real_codec_passes_and_noise_silence_or_a_swap_does_not(speech, tmp_path):
    inputs = [decode(Audio(Blob(str(path))), 60).samples[RATE : RATE * 5 // 2] for path in speech]
    decoded = [0.5 * through_opus(samples, tmp_path) for samples in inputs]
    assert proof.strays(inputs, decoded, RATE) == []
    assert proof.strays(inputs, [decoded[1], decoded[0], *decoded[2:]], RATE) == [0, 1]
    for constant in (np.random.default_rng(0).standard_normal(len(inputs[0])), np.zeros_like(inputs[0])):
        assert len(proof.strays(inputs, [constant] * 6, RATE)) >= 5


def test_weights_that_do_not_reproduce_speech_publish_nothing(bench, speech):
    rows = "".join(f"{path},words\n" for path in speech[:4])
    (bench.folder / "list.csv").write_text(f"audio,text\n{rows}")
    bench.set(source={"kind": "manifest", "path": "list.csv"}, prove_weights=True, max_tokens=9999)
    with pytest.raises(ChecksFailed, match=r"`weights` failed.*prove_weights"):
        bench.build()
    assert bench.store.latest() is None
    assert bench.set(prove_weights=None).build().kept == 4
    assert bench.encoded == 0


def test_the_hubs_weights_are_proven_unasked(bench):
    dataset = bench.dataset()
    assert not proof.wanted(dataset)
    weights = type(dataset.model.weights)(dataset.model.weights.files, "descript/dac_44khz@c1bc521")
    dataset.model = tasks.Model(dataset.model.config, weights, "")
    assert proof.wanted(dataset)


def test_the_card_of_a_bfloat16_release_has_its_measured_agreement(bench):
    bench.corpus.fill(3)
    bench.build()
    exact = [bench.dataset().format.encoding(row) for row in bench.rows()]
    manifest = bench.set(precision="bfloat16").build()
    assert bench.encoded == 3
    lower = [bench.dataset().format.encoding(row) for row in bench.rows()]
    assert f"{np.mean(np.equal(exact, lower)):.1%} of the codes" in manifest.agreement
    assert manifest.agreement in (bench.release / "README.md").read_text()
