"""Writes the demo's project: synthetic corpora, and a recipe that uses whatever weights the Hub serves."""

import importlib.util
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from speech_assets import scaffold
from speech_assets.codecs import CODECS, CodecConfig
from speech_assets.codecs.weights import cause_of
from speech_assets.demo.corpora import PIPER, make_corpora
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import FORMATS, vocabulary
from speech_assets.project import RECIPE_FILE

CORPORA = "synthetic_corpora"
"""The folder appears whole or not at all, and marks a project as the demo's."""
GPT2 = "openai-community/gpt2"
PARTITION_SIZE = 8

Tell = Callable[[str], None]


def _source(kind: str, path: str, made_up: str) -> dict[str, Any]:
    return {
        "kind": kind,
        "path": f"{CORPORA}/{path}",
        "title": "Sample corpus of the speech-assets demo",
        "synthetic": True,
        "license": "apache-2.0",
        "attribution": f"Made by a program: Piper speaks the sentences{made_up}.",
    }


DATASETS: dict[str, dict[str, Any]] = {
    "libri": {"preset": "dac_3cb", "source": _source("librispeech", "LibriSpeech", "")},
    "common_voice": {
        "preset": "common_voice_encodec",
        "source": _source("common_voice", "common_voice/en", ", and the votes are made up"),
    },
    "cc3m": {
        "preset": "cc3m_dualcodec",
        "source": _source("captions", "cc3m", ", and the pictures are drawn"),
    },
    "emotions": {
        "preset": "dacvae_buckets",
        "source": _source("librispeech", "LibriSpeech", ", and the scores are random numbers"),
        "scores": f"{CORPORA}/scores.jsonl",
        "synthetic_scores": True,
        "max_duration_s": 10,  # the corpus's one long clip would take as long as all the others
    },
}


def write_demo(folder: Path, tell: Tell) -> None:
    """Writes what the folder lacks of the demo. A recipe that is there stays, as it may have been edited."""
    if (folder / RECIPE_FILE).exists():
        if not (folder / CORPORA).is_dir():
            raise SpeechAssetsError(
                f"{folder} holds another project, which is left as it is; give the demo a folder of its own."
            )
        tell(f"The demo is in {folder} already. Remove its {RECIPE_FILE} to ask the Hub for weights again.")
        return
    if importlib.util.find_spec("piper") is None:
        raise SpeechAssetsError(
            "The demo's speech is made by Piper, which is not installed. "
            "Run `pip install 'speech-assets[piper]'`."
        )
    folder.mkdir(parents=True, exist_ok=True)
    tell("Fetching models from the Hugging Face Hub. The first time, that is several GB.")
    _require("two Piper voices", PIPER.prepare)
    _require("GPT-2's tokenizer", lambda: vocabulary.locate(GPT2))
    datasets = dict(_with_served_models(name, recipe, tell) for name, recipe in DATASETS.items())
    if not (folder / CORPORA).exists():
        tell(f"Making synthetic corpora in {folder / CORPORA}.")
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            make_corpora(Path(scratch, CORPORA))
            Path(scratch, CORPORA).rename(folder / CORPORA)
    scaffold.write_project(folder, datasets)


def _with_served_models(name: str, recipe: dict[str, Any], tell: Tell) -> tuple[str, dict[str, Any]]:
    recipe = {**recipe, "partition_size": PARTITION_SIZE}
    defaults = FORMATS.load(recipe["preset"]).Recipe.model_fields
    codec = defaults["codec"].default
    family = CODECS.load(codec)
    _require(f"a model that {family.title} builds on", lambda: family.locate(CodecConfig(codec, "untrained")))
    if refusal := _refusal(lambda: family.locate(CodecConfig(codec))):
        name, recipe["weights"] = f"{name}_rehearsal", "untrained"
        tell(f"{name} has untrained weights, so its codes mean nothing. {refusal}.")
    if "tokenizer" in defaults and (
        refusal := _refusal(lambda: vocabulary.locate(defaults["tokenizer"].default))
    ):
        recipe["tokenizer"] = GPT2
        tell(f"{name} has GPT-2's tokenizer, whose text lengths differ a little. {refusal}.")
    return name, recipe


def _refusal(fetch: Callable[[], object]) -> str | None:
    """Why a model cannot be had, if it cannot."""
    try:
        fetch()
    except SpeechAssetsError as error:
        return cause_of(error)
    return None


def _require(what: str, fetch: Callable[[], object]) -> None:
    if refusal := _refusal(fetch):
        raise SpeechAssetsError(
            f"The demo needs {what}. {refusal}. Run it again with a connection to the Hub and HF_HUB_OFFLINE "
            "unset; once the models are fetched, it needs no network."
        )
