import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from speech_assets.audio import whisper
from speech_assets.audio.resample import resample
from speech_assets.audio.synthesis import Piper
from speech_assets.codecs.checkpoint import Checkpoint
from speech_assets.errors import SpeechAssetsError
from speech_assets.scoring import scorer as scorer_module
from speech_assets.scoring.heads import ROWS, Inputs, run_head
from speech_assets.scoring.names import ATTRIBUTES, EMOTIONS, QUALITIES, SCORES
from speech_assets.scoring.scorer import Scorer, head_file
from speech_assets_tests.scoring.heads import WHISPER_TINY, Head, seeded_head, tiny_scorer, write_heads


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    yield tiny_scorer(folder)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def clips():
    texts = ("The kettle is boiling.", "Bring the bicycle inside.")
    return [resample(Piper().speak(text, "en_US-ljspeech-medium"), 16_000) for text in texts]


@pytest.fixture(scope="module")
def scored(scorer, clips):
    return scorer.score(clips, "cpu")


def linked_copy(scorer, folder):
    shutil.copytree(scorer.heads, folder, copy_function=os.link)
    return Scorer(heads=str(folder), whisper=WHISPER_TINY)


def inputs_of(vectors):
    inputs = Inputs()
    for vector in vectors:
        inputs.append(vector)
    return inputs


def test_there_are_59_names():
    assert (len(EMOTIONS), len(ATTRIBUTES), len(QUALITIES), len(set(SCORES))) == (40, 15, 4, 59)


def test_scores_equal_plain_torch_modules_on_the_encoder_of_transformers(clips, scored):
    from transformers import WhisperFeatureExtractor, WhisperModel

    folder = whisper.folder_of(whisper.locate(WHISPER_TINY, "whisper"))
    features = WhisperFeatureExtractor()(clips[1], sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        states = WhisperModel.from_pretrained(folder).encoder(features).last_hidden_state
    summary = torch.cat([states.mean(1), states.min(1).values, states.max(1).values, states.std(1)], 1)
    expected = {n: seeded_head(n)(summary if n in QUALITIES else states.flatten(1)).item() for n in SCORES}

    (other, _), (scores, _) = scored
    assert list(scores) == list(SCORES)
    assert scores == pytest.approx(expected, abs=1e-4)
    assert sum(abs(scores[name] - other[name]) > 1e-3 for name in SCORES) > 50


def test_the_decoder_writes_the_caption(scored):
    assert ["kettle" in scored[0][1], "bicycle" in scored[1][1]] == [True, True]


def test_a_clip_scores_the_same_alone(scorer, clips, scored):
    assert scorer.score(clips[1:], "cpu") == scored[1:]


def test_each_head_is_read_once_for_a_call_and_audio_past_30_s_is_ignored(scorer, clips, monkeypatch):
    read, files = Checkpoint.read, []
    monkeypatch.setattr(Checkpoint, "read", lambda file: files.append(Path(file).name) or read(file))
    long = np.resize(clips[0], 31 * 16_000)
    silent_scorer = scorer.model_copy(update={"captions": False})
    whole, cut = silent_scorer.score([long, long[: 30 * 16_000]], "cpu")
    assert whole == cut
    assert whole[1] == ""
    assert sorted(files) == sorted(map(head_file, SCORES))


def check_rows_are_independent(file, n_inputs):
    vectors = torch.randn(ROWS + 3, n_inputs, generator=torch.Generator().manual_seed(0))
    together = run_head(file, inputs_of(vectors))
    assert len(set(together)) == len(vectors)
    assert run_head(file, inputs_of(vectors[1:])) == together[1:]  # every row moves, one to another block
    assert run_head(file, inputs_of(vectors[7:8])) == together[7:8]


def test_a_score_does_not_depend_on_the_row_or_its_neighbours(tmp_path):
    torch.save(seeded_head("Awe", width=20, projection=64).state_dict(), tmp_path / "head.pth")
    check_rows_are_independent(str(tmp_path / "head.pth"), 1500 * 20)


def test_the_identity_follows_content_and_not_location(scorer, tmp_path):
    moved = linked_copy(scorer, tmp_path / "moved")
    assert pickle.loads(pickle.dumps(moved)).identity() == scorer.identity()
    assert str(tmp_path) not in json.dumps([moved.identity(), moved.public()])
    file = tmp_path / "moved" / head_file("Awe")
    file.unlink()
    torch.save(seeded_head("Fear").state_dict(), file)
    assert moved.identity() != scorer.identity()


def test_a_missing_head_is_named(scorer, tmp_path):
    incomplete = linked_copy(scorer, tmp_path / "heads")
    (tmp_path / "heads" / "model_Jealousy_&_Envy_best.pth").unlink()
    with pytest.raises(SpeechAssetsError, match="lacks 1 of the 59 heads, such as model_Jealousy_&_Envy"):
        incomplete.prepare()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(SpeechAssetsError, match=r"heads: there is no folder .*nowhere"):
        Scorer(heads=str(tmp_path / "nowhere"), whisper=WHISPER_TINY).prepare()


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        (Head(12, 64).state_dict(), r"proj.weight has shape \(64, 12\), not \(64, 8\)"),
        ({**Head(8, 64).state_dict(), "mlp.14.bias": torch.ones(1)}, "no place for mlp.14.bias"),
        ({"weight": torch.ones(1)}, "no proj.bias"),
    ],
)
def test_a_head_of_another_shape_is_refused(tmp_path, tensors, cause):
    torch.save(tensors, tmp_path / "head.pth")
    with pytest.raises(SpeechAssetsError, match=f"head.pth is not a scoring head.*{cause}"):
        run_head(str(tmp_path / "head.pth"), inputs_of(torch.ones(1, 8)))


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_pickle_in_a_head_is_not_run(tmp_path):
    torch.save({"proj.bias": MakesAFolder(tmp_path / "ran")}, tmp_path / "head.pth")
    with pytest.raises(SpeechAssetsError, match="could run code"):
        run_head(str(tmp_path / "head.pth"), inputs_of(torch.ones(1, 8)))
    assert not (tmp_path / "ran").exists()


# The encoder takes seconds a clip and frees all that it uses, so it runs on one clip, and copies of
# that clip's states fill the call. Everything that stays in memory is at its real size.
FULL_CALL = """
import re, sys
import numpy as np
from speech_assets.audio import whisper
from speech_assets.scoring.scorer import CLIPS_PER_CALL, Scorer

scorer = Scorer(heads=sys.argv[1], whisper="openai/whisper-small", captions=False)
clips = [np.full(30 * 16_000, 0.01, np.float32) for _ in range(CLIPS_PER_CALL)]
model = whisper.load(whisper.locate(scorer.whisper, "whisper"), "cpu")
states = model.encode(clips[0])
model.write(states, max_tokens=4)
model.encode = lambda clip: states.clone()
print(len(scorer.score(clips, "cpu")), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_16_gb_of_heads_run_in_under_4_gb(tmp_path):
    folder = write_heads(tmp_path / "heads", width=768, projection=64, link=True)
    assert sum(file.stat().st_size for file in folder.iterdir()) > 16e9
    check_rows_are_independent(str(folder / head_file("Awe")), 1500 * 768)
    done = subprocess.run([sys.executable, "-c", FULL_CALL, folder], stdout=subprocess.PIPE, check=True)
    n_scored, peak_kib = map(int, done.stdout.split())
    print(f"peak: {peak_kib * 1024 / 1e9:.2f} GB")
    assert n_scored == scorer_module.CLIPS_PER_CALL
    assert peak_kib * 1024 < 4e9
