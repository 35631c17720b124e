"""The manual's examples run, and its tables are whole."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from speech_assets.audio.write import to_flac
from speech_assets.formats import FORMATS
from speech_assets.project import Project
from speech_assets.recipe import Recipe
from speech_assets_tests.projects import run_command, tone

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_page_on_extending_is_a_package_that_builds(tmp_path):
    package, site, clips = tmp_path / "toy", tmp_path / "site", tmp_path / "clips"
    package.mkdir()
    clips.mkdir()
    (package / "pyproject.toml").write_text(*blocks("extending.md", "toml"))
    (package / "toy_speech.py").write_text("\n".join(blocks("extending.md", "python")))
    (tmp_path / "speech_assets.yaml").write_text(*blocks("extending.md", "yaml"))
    (clips / "good_morning.flac").write_bytes(to_flac(tone(1)))
    (clips / "broken.flac").write_bytes(b"no audio")
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--target", site, package], check=True, capture_output=True)

    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}}
    ran = run_command("build", "--json", **options)
    assert ran.returncode == 0, ran.stderr
    built = json.loads(ran.stdout)["toy"]
    assert (built["kept"], built["dropped"]) == (1, {"unreadable_audio": 1})
    assert "(0.50 s)" in run_command("decode", "toy", "good_morning", **options).stdout


def test_the_page_on_python_runs(make_bench, monkeypatch):
    bench = make_bench(name="libri")
    bench.corpus.fill(3)
    bench.corpus.add("1-1-0001", "")
    monkeypatch.chdir(bench.folder)
    names = {}
    for block in blocks("python.md", "python"):
        exec(block, names)
    assert names["release"].id == names["same"].id == names["also"].id
    assert names["batch"]["input_ids"].ndim == 2
    assert (len(names["again"]), len(names["codes"]), len(names["dropped"])) == (3, 2, 1)


@pytest.mark.parametrize("preset", FORMATS.built_in)
def test_every_setting_is_described(preset):
    common, own = ((ROOT / "docs" / page).read_text() for page in ("recipes.md", f"datasets/{preset}.md"))
    for name in FORMATS.load(preset).Recipe.model_fields:
        assert f"`{name}`" in (common if name in Recipe.model_fields else own)


def test_the_recipes_of_the_manual_and_of_the_checkout_are_valid(tmp_path):
    (tmp_path / "speech_assets.yaml").write_text(blocks("recipes.md", "yaml")[0])
    for project in map(Project, (tmp_path, ROOT)):
        assert all(project.recipe(name).source for name in project.names)


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page} links to {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ]
