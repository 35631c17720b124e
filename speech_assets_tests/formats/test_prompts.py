import json

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from speech_assets.codecs import CodecSpec
from speech_assets.formats.common_voice_encodec import CommonVoiceEncodec, clean_sentence
from speech_assets.formats.dac_3cb import Dac3cb
from speech_assets.rows import Row
from speech_assets_tests.projects import GPT2, run_card


def make(format_class, codebooks, tokenizer=GPT2, **settings):
    recipe = format_class.Recipe(preset="any", tokenizer=str(tokenizer), **settings)
    return format_class(recipe, CodecSpec(24000, 320, (1024,) * codebooks))


def record(output, text, codes):
    return output.tokenize([Row("id", text=text)], [np.asarray(codes, np.int16)]).to_pylist()[0]


def saved_tokenizer(output, folder):
    for name, content in output.vocabulary.saved().items():
        (folder / name).write_bytes(content)
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def dac():
    return make(Dac3cb, 3)


@pytest.fixture(scope="module")
def encodec():
    return make(CommonVoiceEncodec, 2)


@pytest.fixture(scope="module")
def dac_tokenizer(dac, tmp_path_factory):
    return saved_tokenizer(dac, tmp_path_factory.mktemp("tokenizer"))


def test_a_dac_row_has_the_cards_nine_columns(dac):
    ids = [15496, 50257, 50259, 51284, 52309, 51282, 51288, 52313, 50258]
    assert record(dac, "Hello", [[0, 1023], [1, 5], [2, 6]]) == {
        "text": "Hello",
        "prompt": "Hello<|audio_start|><|c1_0|><|c2_1|><|c3_2|><|c1_1023|><|c2_5|><|c3_6|><|audio_end|>",
        "input_ids": ids,
        "input_ids_1cb": [15496, 50257, 50259, 51282, 50258],
        "input_ids_2cb": [15496, 50257, 50259, 51284, 51282, 51288, 50258],
        "attention_mask": [1] * 9,
        "labels": ids,
        "n_audio_frames": 2,
        "n_tokens": 9,
    }


@given(text=st.text(min_size=1, max_size=40), n_frames=st.integers(1, 30), seed=st.integers(0, 99))
@example(text="ends in a space ", n_frames=1, seed=0)
def test_the_saved_tokenizer_turns_the_prompt_into_the_stored_ids(dac, dac_tokenizer, text, n_frames, seed):
    codes = np.random.default_rng(seed).integers(1024, size=(3, n_frames))
    row, planned = record(dac, text, codes), Row("id", text=text, n_frames=n_frames)
    dac.admit([planned])
    assert dac_tokenizer(row["prompt"])["input_ids"] == row["input_ids"]
    assert planned.n_tokens == row["n_tokens"]
    assert np.array_equal(dac.encoding(row), codes)
    assert np.array_equal(dac.codes(row["input_ids_2cb"], codebooks=2), codes[:2])


def test_a_transcript_that_spells_tokens_stays_text(dac, encodec):
    text = "say <|endoftext|> and <|audio_start|><|c1_5|> or audio_token_7"
    for output, n_codebooks in ((dac, 3), (encodec, 2)):
        ids = np.array(record(output, text, np.zeros((n_codebooks, 1)))["input_ids"])
        assert text in output.vocabulary.decode(ids[: np.argmax(ids >= 50256)])


def test_the_base_size_counts_ordinary_added_tokens_and_text_never_becomes_one(tmp_path):
    base = AutoTokenizer.from_pretrained(GPT2)
    base.add_tokens(["<think>"])
    base.save_pretrained(tmp_path)
    ids = record(make(Dac3cb, 3, tmp_path), "<think>", [[0], [0], [0]])["input_ids"]
    assert ids[-5:] == [50258, 50260, 51284, 52308, 50259]
    assert max(ids[:-5]) < 50256


def test_the_published_common_voice_rows_are_reproduced(encodec, shared_data):
    previews = json.loads((shared_data / "published/common_voice_preview.json").read_text())
    assert len(previews) == 13
    for preview in previews:
        published = preview["input_ids_prefix"]
        audio = [number - 50257 for number in published if number > 50256]
        codes = np.reshape(audio + [0] * (len(audio) % 2), (-1, 2)).T
        row = record(encodec, encodec.prepare_text(preview["text"]), codes)
        assert row["input_ids"][: len(published)] == published

    full = json.loads((shared_data / "published/common_voice_row0_full.json").read_text())
    codes = np.reshape([number - 50257 for number in full["input_ids"] if number > 50256], (-1, 2)).T
    assert record(encodec, encodec.prepare_text(full.pop("text")), codes) == full


def test_the_encodec_tokenizer_turns_the_prompt_into_the_stored_ids(encodec, tmp_path):
    prompt = "text: Hi.\nsound: audio_token_1audio_token_1023audio_token_10audio_token_0"
    padded = saved_tokenizer(encodec, tmp_path)(prompt, padding="max_length", max_length=1024)
    row = record(encodec, "Hi.", [[1, 10], [1023, 0]])
    assert (padded["input_ids"], padded["attention_mask"]) == (row["input_ids"], row["attention_mask"])


def test_masked_padding_leaves_one_end_token_to_learn():
    row = record(make(CommonVoiceEncodec, 2, mask_padding=True, max_tokens=14), "Hi.", [[1], [2]])
    assert row["labels"][-6:] == [50258, 50259, 50256, -100, -100, -100]


@pytest.mark.parametrize(
    ("sentence", "cleaned"),
    [
        ('"Quoted whole."', "Quoted whole."),
        ('"He said "go" twice"', 'He said "go" twice.'),
        ('"Yes," he said, "no"', '"Yes," he said, "no".'),
        ('"Unbalanced', '"Unbalanced.'),
        ("Really?", "Really?"),
        ("你好。", "你好。"),
        ("नमस्ते।", "नमस्ते।"),
        ('""', ""),
    ],
)
def test_sentences_are_cleaned(sentence, cleaned):
    assert clean_sentence(sentence) == cleaned


def test_a_models_output_gives_codes_up_to_its_first_mistake(dac):
    ids = record(dac, "Hi", np.arange(12).reshape(3, 4))["input_ids"]
    assert dac.codes(ids[:-2]).shape == (3, 3)
    assert dac.codes([*ids[:8], 50259, 50259, 50259, *ids[8:]]).shape == (3, 2)
    assert dac.codes(ids[2:]).shape == (3, 4)
    assert dac.codes([1, 2]).shape == (3, 0)


@pytest.mark.parametrize(
    ("model", "codebooks", "frames"), [("16khz", 2, 25), ("24khz", 1, 38), ("44khz", 9, 44)]
)
def test_other_dac_models_and_codebook_counts_build(make_bench, tmp_path, model, codebooks, frames):
    from speech_assets_tests.codecs.checkpoints import narrow_dac

    bench = make_bench(weights=narrow_dac(tmp_path, model=model), codebooks=codebooks)
    bench.corpus.add("1-1-0000", seconds=0.5)
    bench.build()
    assert run_card(bench.release)["codes"].shape == (codebooks, frames)


def test_another_bandwidth_gives_more_codebooks(make_encodec_bench):
    bench = make_encodec_bench(bandwidth=6, trim=False)
    bench.corpus.add("1-1-0000", seconds=0.5)
    bench.build()
    assert run_card(bench.release)["codes"].shape == (8, 38)
