"""The Python API, as a training script uses it."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import speech_assets
from speech_assets_tests.projects import GPT2, Workbench, run_card, tone


@pytest.fixture(scope="module", params=["dac_3cb", "common_voice_encodec"])
def built(request, tmp_path_factory, dac_weights, encodec_weights):
    recipe = {"preset": request.param, "tokenizer": GPT2, "trim": False, "max_tokens": 96, "workers": 1}
    weights = dac_weights if request.param == "dac_3cb" else encodec_weights
    bench = Workbench(tmp_path_factory.mktemp("api"), weights=weights, partition_size=3, **recipe)
    for number in range(7):
        bench.corpus.add(f"1-1-000{number}", f"CLIP {number}", seconds=0.15 + 0.02 * number)
    assert bench.build().kept == 7
    return bench


@pytest.fixture
def release(built):
    return speech_assets.open_release("speech", project=built.folder)


def tiny_gpt2(vocab_size):
    torch.manual_seed(0)
    return GPT2LMHeadModel(GPT2Config(vocab_size=vocab_size, n_positions=128, n_embd=16, n_layer=1, n_head=1))


def test_training_by_the_cards_instructions_lowers_the_loss(built, tmp_path):
    card = run_card(built.release)
    settings = {"max_steps": 8, "per_device_train_batch_size": 3, "learning_rate": 0.05, "logging_steps": 1}
    arguments = TrainingArguments(tmp_path, **settings, save_strategy="no", report_to=[], use_cpu=True)
    trainer = Trainer(tiny_gpt2(card["vocab_size"]), arguments, card["data_collator"], card["train_dataset"])
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0] - 1


def test_the_iterable_gives_each_row_once_over_ranks_and_workers(release):
    batches = [
        batch
        for rank in range(2)
        for batch in DataLoader(
            release.iterable(shuffle=True, rank=rank, world_size=2),
            2,
            num_workers=2,
            collate_fn=release.collate,
        )
    ]
    streamed = [
        ids[mask == 1].tolist()
        for b in batches
        for ids, mask in zip(b["input_ids"], b["attention_mask"], strict=True)
    ]
    stored = [row["input_ids"][: sum(row["attention_mask"])] for row in release.dataset("train")]
    assert sorted(streamed) == sorted(stored)
    assert tiny_gpt2(len(release.tokenizer))(**batches[0]).loss.isfinite()


def test_padding_that_collating_adds_is_hidden_from_the_loss(release):
    rows = release.dataset("train")
    batch, length = release.collate([rows[0], rows[6]]), len(rows[0]["input_ids"])
    assert batch["labels"][0, :length].tolist() == rows[0]["labels"]
    assert (batch["labels"][0, length:] == -100).all()
    assert not batch["attention_mask"][0, length:].any()


def test_a_models_output_becomes_codes_and_audio_up_to_its_first_mistake(release):
    row = release.dataset("train")[3]
    codes, opening = release.codes(row), release.opening_ids("CLIP 3")
    assert row["input_ids"][: len(opening)] == opening
    generated = torch.tensor([[*row["input_ids"][: len(opening) + 4 * len(codes) + 1], 13, 14, 15]])
    assert np.array_equal(release.codes(generated), codes[:, :4])
    assert len(release.decode(release.codes(generated))) == 4 * release.spec.hop
    assert len(release.decode(release.codes(opening))) == 0


def test_ones_own_audio_gets_the_codes_of_a_build(built, release):
    from speech_assets.audio.decode import decode
    from speech_assets.sample import Audio, Blob

    paths = [built.corpus.audio(f"1-1-000{number}") for number in range(7)]
    stored = [release.codes(row) for row in built.rows()]
    arrays = [torch.from_numpy(decode(Audio(Blob(str(path))), 9).samples)[None] for path in paths]
    for encodings in (release.encode(paths), release.encode(arrays, 16000)):
        assert all(np.array_equal(*pair) for pair in zip(encodings, stored, strict=True))


@pytest.mark.parametrize(
    ("clips", "rate", "cause"),
    [
        (tone(1).samples, 16000, "list of clips"),
        ([tone(1).samples], None, "sample_rate"),
        ([np.zeros((2, 9000))], 16000, "mono"),
        ([np.zeros(9000, np.int16)], 16000, "floats"),
        ([tone(1).samples, np.full(9000, np.nan)], 16000, "Clip 1 holds NaN"),
        ([np.zeros(0)], 16000, "less than a frame"),
        ([__file__], None, "test_api.py cannot be encoded"),
    ],
)
def test_unfit_audio_is_refused_by_its_place(dac_weights, clips, rate, cause):
    with pytest.raises(speech_assets.SpeechAssetsError, match=cause):
        speech_assets.Encoder("dac", dac_weights).encode(clips, rate)


def test_a_mistyped_split_gets_a_suggestion(release):
    with pytest.raises(speech_assets.SpeechAssetsError, match="did you mean `train`"):
        release.iterable("trian")
