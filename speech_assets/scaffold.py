"""Writes a new project."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from speech_assets.errors import SpeechAssetsError
from speech_assets.project import RECIPE_FILE

TEMPLATES = Path(__file__).with_name("templates")
PRESET_FOR_KIND = {
    "common_voice": "common_voice_encodec",
    "captions": "cc3m_dualcodec",
    "latent_tars": "dacvae_buckets",
}
HEADING = """\
# What to build: `speech-assets build` or `speech-assets ui`. Paths are relative to this file.
# The presets are dac_3cb, common_voice_encodec, cc3m_dualcodec and dacvae_buckets.
"""
EXAMPLE_SOURCE = {"kind": "librispeech", "path": "corpora/LibriSpeech"}


def write_project(folder: Path, datasets: dict[str, dict[str, Any]]) -> None:
    if (folder / RECIPE_FILE).exists():
        raise SpeechAssetsError(f"{folder / RECIPE_FILE} exists already, and is left as it is.")
    write_dagster_files(folder)
    recipe = yaml.safe_dump({"data_dir": "data", "datasets": datasets}, sort_keys=False, allow_unicode=True)
    (folder / RECIPE_FILE).write_text(HEADING + recipe, encoding="utf-8")
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text("/data/\n/.speech_assets/\n")


def write_dagster_files(folder: Path) -> None:
    """Those that the folder lacks."""
    folder.mkdir(parents=True, exist_ok=True)
    for template in TEMPLATES.glob("*.yaml"):
        if not (folder / template.name).exists():
            (folder / template.name).write_bytes(template.read_bytes())


def dataset_for(corpus: Path, project: Path, preset: str | None) -> dict[str, dict[str, Any]]:
    """A recipe for a corpus, whose layout is recognized from its files."""
    from speech_assets.sources.recognize import recognize

    source = recognize(str(corpus.resolve()))
    source = {name: _relative(value, project.resolve()) for name, value in source.items()}
    name = re.sub(r"[^a-z0-9]+", "_", corpus.resolve().stem.lower()).strip("_")[:50]
    if not name[:1].isalpha() or name == "cache":
        name = f"{source['kind']}_{name}".strip("_")
    return {name: {"preset": preset or PRESET_FOR_KIND.get(source["kind"], "dac_3cb"), "source": source}}


def _relative(value: Any, project: Path) -> Any:
    """A setting with the paths that lie within the project made relative, so that it can be moved."""
    if isinstance(value, list):
        return [_relative(member, project) for member in value]
    if isinstance(value, dict):
        return {key: _relative(member, project) for key, member in value.items()}
    return os.path.relpath(value, project) if Path(value).is_relative_to(project) else value
