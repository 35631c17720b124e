"""Installs with plain pip into a clean environment outside the checkout, and builds a dataset there."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from speech_assets_tests.projects import Corpus

pytestmark = pytest.mark.wheel

CHECKOUT = Path(__file__).parents[1]


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a commit of the checkout would hold, so that no earlier build's leftovers reach the wheel."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for step in (("init",), ("add", "."), ("commit", "--message", "The checkout")):
        run("git", *author, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the source distribution, as a release would be."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    [built] = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` of an environment. Both installs share it, since the dependencies take minutes."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, with_pip=True)
    yield folder / "bin"
    shutil.rmtree(folder)


def test_the_wheel_holds_every_file_of_the_package_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == set(run("git", "ls-files", "speech_assets", cwd=repository).splitlines())


@pytest.mark.parametrize(("origin", "preset"), [("wheel", "common_voice_encodec"), ("git", "dac_3cb")])
def test_init_and_build_work_after_a_plain_install(request, programs, repository, tmp_path, origin, preset):
    # Only torch is pinned, as a user pins the build that suits their machine. The rest is pip's choice.
    [torch] = [pin for pin in (CHECKOUT / "constraints.txt").read_text().split() if pin.startswith("torch==")]
    wanted = request.getfixturevalue("wheel") if origin == "wheel" else f"git+{repository.as_uri()}"
    run(programs / "pip", "uninstall", "--yes", "speech-assets", cwd=tmp_path)
    run(programs / "pip", "install", "--no-compile", torch, wanted, cwd=tmp_path)
    run(programs / "pip", "check", cwd=tmp_path)

    Corpus(tmp_path / "corpus").fill(2)
    options = ["--preset", preset, "--weights", "untrained"]
    options += ["--tokenizer", "openai-community/gpt2"] if preset == "dac_3cb" else []
    run(programs / "speech-assets", "init", "project", "corpus", *options, cwd=tmp_path)
    built = json.loads(run(programs / "speech-assets", "-C", "project", "build", "--json", cwd=tmp_path))
    assert (built["corpus"]["inputs"], built["corpus"]["kept"], built["corpus"]["encoded"]) == (2, 2, 2)
    assert Path(built["corpus"]["path"], "README.md").is_file()
    run(programs / "python", "-c", "import speech_assets.definitions", cwd=tmp_path / "project")
