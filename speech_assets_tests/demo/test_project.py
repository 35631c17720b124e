"""The project that `demo` writes, and the whole command."""

import importlib.util
import json
import os
import shlex

import pytest
import yaml

from speech_assets.codecs import Weights, weights
from speech_assets.demo import project as demo
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import FORMATS
from speech_assets.project import Project
from speech_assets_tests.projects import run_card, run_command, run_in_process

ALWAYS_SERVED = {"rhasspy/piper-voices", "openai-community/gpt2", "facebook/w2v-bert-2.0"}


@pytest.fixture
def hub(monkeypatch):
    """The repositories that a stand-in for the Hub serves. Nothing is cached, and the corpora are empty."""
    served = set(ALWAYS_SERVED)

    def fetch(model, layouts):
        if model.repo not in served:
            raise ConnectionError("403 Forbidden")
        return Weights(tuple(layouts[0]), f"{model.repo}@{model.revision}")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *given, **named: None)
    monkeypatch.setattr(weights, "_fetch", fetch)
    monkeypatch.setattr(demo, "make_corpora", lambda folder: folder.mkdir())
    return served


def written(folder):
    """The recipes, and what was said."""
    said = []
    demo.write_demo(folder, said.append)
    project = Project(folder)
    return {name: project.recipe(name) for name in project.names}, "\n".join(said)


def test_what_the_hub_refuses_becomes_a_rehearsal_and_the_reason_is_given(hub, tmp_path):
    recipes, said = written(tmp_path)
    assert sorted(recipe.preset for recipe in recipes.values()) == sorted(FORMATS.built_in)
    for name, recipe in recipes.items():
        assert name.endswith("_rehearsal")
        assert f"{name} has untrained weights" in said
        assert (recipe.weights, recipe.source[0].synthetic) == ("untrained", True)
        assert "Piper" in recipe.source[0].credit().attribution
    assert recipes["libri_rehearsal"].tokenizer == "openai-community/gpt2"
    assert "Qwen/Qwen3-0.6B from the Hugging Face Hub (403 Forbidden)." in said
    assert "check the name" not in said


def test_published_weights_are_used_wherever_they_are_served(hub, tmp_path):
    hub |= {"descript/dac_44khz", "amphion/dualcodec", "Qwen/Qwen3-0.6B"}
    recipes, said = written(tmp_path)
    assert [name for name, recipe in recipes.items() if recipe.weights == "published"] == ["libri", "cc3m"]
    assert recipes["libri"].tokenizer == "Qwen/Qwen3-0.6B"
    assert "libri" not in said.replace(str(tmp_path), "")
    assert "common_voice_rehearsal" in recipes


def test_a_second_run_keeps_an_edited_recipe_and_needs_no_hub(hub, tmp_path):
    written(tmp_path)
    file = tmp_path / "speech_assets.yaml"
    file.write_text(file.read_text().replace("libri_rehearsal", "mine"))
    hub.clear()
    assert "mine" in written(tmp_path)[0]


def test_an_interrupted_run_leaves_no_half_of_a_corpus(hub, tmp_path, monkeypatch):
    def interrupted(folder):
        folder.mkdir()
        raise KeyboardInterrupt

    monkeypatch.setattr(demo, "make_corpora", interrupted)
    with pytest.raises(KeyboardInterrupt):
        written(tmp_path)
    assert not list(tmp_path.iterdir())


def test_another_project_is_left_alone(hub, tmp_path):
    (tmp_path / "speech_assets.yaml").write_text("datasets: {}")
    status, _, error = run_in_process("demo", tmp_path)
    assert status == 1
    assert "holds another project" in error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["datasets: {}"]


@pytest.mark.parametrize("repo", sorted(ALWAYS_SERVED))
def test_a_model_that_nothing_can_replace_is_named(hub, tmp_path, repo):
    hub.remove(repo)
    with pytest.raises(
        SpeechAssetsError,
        match=f"The demo needs .*{repo}.*Forbidden.. Run it again with a connection to the Hub",
    ):
        written(tmp_path)
    assert not list(tmp_path.iterdir())


def test_without_piper_it_says_what_to_install(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(SpeechAssetsError, match=r"pip install 'speech-assets\[piper\]'"):
        written(tmp_path / "demo")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_demo_builds_every_preset_and_its_suggestions_work(tmp_path):
    folder = tmp_path / "my demo"
    first = run_command("demo", folder)
    assert first.returncode == 0, first.stderr
    why, drops, ui = (shlex.split(line, comments=True)[1:] for line in first.stdout.splitlines()[-3:])
    assert json.loads(run_command(*why, "--json").stdout)["reason"] == "too_many_tokens"
    assert "truncated_audio" in run_command(*drops).stdout
    assert ui == ["-C", str(folder), "ui"]

    project = Project(folder)
    for name in project.names:
        release = project.store(name).release_path(project.store(name).find())
        card = (release / "README.md").read_text()
        assert "**Synthetic data:**" in card
        assert "synthetic" in yaml.safe_load(card.split("---\n")[1])["tags"]
        credits = card.partition("## Sources")[2].partition("## How it was made")[0]
        assert "Piper" in credits
        assert not any(corpus in credits for corpus in ("LibriSpeech", "Common Voice", "Mozilla"))
        run_card(release)

    second = run_command("demo", folder, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert second.returncode == 0, second.stderr
    assert second.stdout.count("is unchanged") == second.stdout.count("(0 clips encoded now)") == 4
