"""Small projects and corpora for tests, built with the real stages on narrow checkpoints."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

from speech_assets import open_release, scaffold
from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_flac
from speech_assets.project import Project
from speech_assets.stages.build import build
from speech_assets.stages.dataset import Dataset
from speech_assets.store.files import checksum

GPT2 = "openai-community/gpt2"


def tone(seed, seconds=0.5, rate=16000):
    """Synthetic audio that differs with the seed: a warbling tone in a little noise."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(seconds * rate)) / rate
    wave = np.sin(2 * np.pi * rng.uniform(100, 400) * time + 9 * np.sin(rng.uniform(5, 30) * time))
    return Waveform((0.3 * wave + 0.02 * rng.standard_normal(len(time))).astype(np.float32), rate)


class Corpus:
    """A synthetic corpus in LibriSpeech's layout."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def audio(self, sample_id, subset="train-clean-100"):
        speaker, chapter, _ = sample_id.split("-")
        return self.folder / subset / speaker / chapter / f"{sample_id}.flac"

    def transcripts(self, sample_id, subset="train-clean-100"):
        return self.audio(sample_id, subset).with_name(sample_id.rpartition("-")[0] + ".trans.txt")

    def add(self, sample_id, text=None, seconds=0.5, subset="train-clean-100", seed=None):
        """With the same `seed`, two samples have the same audio."""
        path = self.audio(sample_id, subset)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(to_flac(tone(int(sample_id.replace("-", "")) if seed is None else seed, seconds)))
        self.set_text(sample_id, f"THIS IS CLIP {sample_id}" if text is None else text, subset)
        return path

    def set_text(self, sample_id, text, subset="train-clean-100"):
        """With None, the line is removed."""
        path = self.transcripts(sample_id, subset)
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text().splitlines() if path.exists() else []
        lines = [line for line in lines if line.split()[0] != sample_id]
        lines += [] if text is None else [f"{sample_id} {text}"]
        path.write_text("".join(f"{line}\n" for line in sorted(lines)))

    def remove(self, sample_id, subset="train-clean-100"):
        self.audio(sample_id, subset).unlink()
        self.set_text(sample_id, None, subset)

    def fill(self, count, speakers=3):
        ids = [f"{10 + n % speakers}-7-{n:04}" for n in range(count)]
        for sample_id in ids:
            self.add(sample_id)
        return sorted(ids)


class Workbench:
    """A project with one dataset."""

    data_dir = "data"

    def __init__(self, folder, name="speech", **recipe):
        self.folder, self.name, self.recipe = Path(folder), name, {}
        scaffold.write_dagster_files(self.folder)
        self.corpus = Corpus(self.folder / "corpus")
        self.set(**{"source": {"kind": "librispeech", "path": "corpus"}, **recipe})

    def set(self, **settings):
        self.recipe |= json.loads(json.dumps(settings, default=str))
        (self.folder / "speech_assets.yaml").write_text(
            yaml.safe_dump({"data_dir": self.data_dir, "datasets": {self.name: self.recipe}})
        )
        return self

    @property
    def store(self):
        return Project(self.folder).store(self.name)

    @property
    def release(self):
        """The latest release's folder."""
        return self.store.release_path(self.store.find())

    def dataset(self):
        return Dataset(Project(self.folder), self.name)

    def build(self):
        """Builds without Dagster and gives the manifest. `encoded` is then how many clips met the codec."""
        dataset = self.dataset()
        try:
            return build(dataset).manifest
        finally:
            self.encoded = dataset.progress.clips

    def ledger(self):
        """The latest ledger's rows by id. Of a repeated id, the kept one."""
        rows = pq.read_table(self.store.ledger_path(self.store.find())).to_pylist()
        return {row["id"]: row for row in reversed(rows)}

    def rows(self):
        """The latest release's Parquet rows, in the order of their ids."""
        kept = [row for _, row in sorted(self.ledger().items()) if row["file"]]
        return [pq.read_table(self.release / row["file"]).to_pylist()[row["row"]] for row in kept]

    def reasons(self):
        return {name: row["reason"] for name, row in self.ledger().items() if row["reason"]}

    def release_bytes(self):
        files = sorted(path for path in self.release.rglob("*") if path.is_file())
        return {str(path.relative_to(self.release)): path.read_bytes() for path in files}

    def cli(self, *arguments):
        """The command in this process, which spares it the imports: (status, stdout, stderr)."""
        return run_in_process("-C", self.folder, *arguments)


def assert_whole(store):
    """The latest release opens, its files have their checksums, and its ledger is there. Gives its id."""
    release = open_release(str(store.folder))
    assert release.id == store.latest()
    for name, file in release.manifest.files.items():
        assert checksum(release.path / name) == file.sha256, name
    assert release.record(min(release.manifest.shards), 0)
    assert store.provenance(release.id)
    with store.ledger_path(release.id).open("rb") as ledger:
        assert len(pq.read_table(ledger)) == release.manifest.inputs
    return release.id


def run_in_process(*arguments):
    import contextlib
    import io
    from unittest import mock

    from speech_assets.cli import main

    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["speech-assets", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as end:
            return end.code or 0, out.getvalue(), err.getvalue()


def command(*arguments):
    """The installed command's argument list."""
    return [os.fspath(Path(sys.executable).with_name("speech-assets")), *map(str, arguments)]


def run_command(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False, **options)


def run_card(release):
    """Runs the card's Python examples in order, and gives the names that they leave."""
    names = {"path": str(release)}
    blocks = (release / "README.md").read_text().split("```python\n")[1:]
    assert blocks
    for block in blocks:
        exec(block.partition("```")[0], names)
    return names
