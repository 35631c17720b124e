"""A release, opened for reading."""

import os
import pkgutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from speech_assets.codecs import CodecSpec
from speech_assets.codecs.weights import LOCAL, PRE_ENCODED
from speech_assets.encoder import Encoder, to_array
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import FORMATS
from speech_assets.formats.base import Format, Record
from speech_assets.formats.prompts import PromptFormat
from speech_assets.project import Project
from speech_assets.registry import suggestion
from speech_assets.store import files
from speech_assets.store.datasets import HISTORY, MANIFEST, DatasetStore, read_manifest

BUILD_ONLY = ("source", "synthesis", "transcript_check", "scorer")
"""Settings that a release keeps without their locations, and that reading it does not need."""


class Release:
    def __init__(self, path: Path, weights: str | None = None, device: str = "auto") -> None:
        manifest = read_manifest(path)
        if manifest is None:
            raise SpeechAssetsError(f"{path} is not a release: it has no {MANIFEST}.")
        self.path = path
        self.manifest = manifest
        self.id = manifest.id
        self.spec = msgspec.convert(manifest.spec, CodecSpec)
        self.sample_rate = self.spec.sample_rate
        self._weights = weights
        self._device = device

    def __repr__(self) -> str:
        return f"<Release {self.id}: {self.manifest.kept:,} samples of {self.manifest.recipe['preset']}>"

    @cached_property
    def format(self) -> Format:
        format_class = FORMATS.load(self.manifest.recipe["preset"])
        settings = {name: value for name, value in self.manifest.recipe.items() if name not in BUILD_ONLY}
        return format_class(format_class.Recipe.model_validate(settings), self.spec, self.path)

    @cached_property
    def encoder(self) -> Encoder:
        """The codec that made the release, and no other."""
        recipe, weights = self.format.recipe, self._find_weights()
        settings = {name: getattr(recipe, name) for name in ("model", "codebooks", "precision")}
        encoder = Encoder(recipe.codec, weights, device=self._device, **settings)
        if self.manifest.weights_digest not in ("", encoder.model.digest):  # tars of latents name none
            raise SpeechAssetsError(f"{weights} are not the weights that release {self.id} was made with.")
        return encoder

    @cached_property
    def tokenizer(self) -> Any:
        """The extended tokenizer, as transformers loads it."""
        from transformers import AutoTokenizer

        with tempfile.TemporaryDirectory() as folder:  # the release may be on an object store
            for name, content in self._prompts.vocabulary.saved().items():
                Path(folder, name).write_bytes(content)
            return AutoTokenizer.from_pretrained(folder)

    @property
    def splits(self) -> dict[str, int]:
        """How many samples each split has."""
        counts = Counter[str]()
        for shard in self.manifest.shards.values():
            counts[shard.split or ""] += shard.rows or 0
        return dict(counts)

    def shards(self, split: str) -> dict[str, int]:
        """How many samples each of a split's files has."""
        if split not in self.splits:
            raise SpeechAssetsError(
                f"Release {self.id} has no split `{split}`; {suggestion(split, self.splits)}"
            )
        return {name: shard.rows or 0 for name, shard in self.manifest.shards.items() if shard.split == split}

    def dataset(self, split: str | None = None, **options: Any) -> Any:
        """What `datasets.load_dataset` gives for the release, with any of its `options`."""
        import datasets

        if files.is_local(self.path):
            return datasets.load_dataset(str(self.path), split=split, **options)
        configs = self.format.configs(self.manifest.shards)
        named = {config["config_name"]: config["data_files"] for config in configs}
        if (name := options.pop("name", None) or next(iter(named))) not in named:
            raise SpeechAssetsError(
                f"Release {self.id} has no configuration `{name}`; {suggestion(name, named)}"
            )
        urls = {part["split"]: f"{self.path}/{part['path']}" for part in named[name]}
        builder = "webdataset" if self.format.suffix == ".tar" else "parquet"
        return datasets.load_dataset(builder, data_files=urls, split=split, **options)

    def iterable(self, split: str = "train", **options: Any) -> Any:
        """A torch `IterableDataset` that gives each sample once, over all ranks and `DataLoader` workers."""
        return pkgutil.resolve_name(self.format.loader)(self, split=split, **options)

    def collate(self, samples: Sequence[Record]) -> dict[str, Any]:
        """A batch of tensors. For a prompt format it is padded, and ready for `model(**batch)`."""
        from speech_assets.loaders.rows import collate

        return collate(samples, self.format.padding())

    def record(self, file: str, row: int) -> Record:
        """The sample at a position in a shard, as `why` gives it."""
        for table in self.format.read_shard(self.path / file):
            if row < len(table):
                return table.slice(row, 1).to_pylist()[0]
            row -= len(table)
        raise SpeechAssetsError(f"{self.path / file} has no such row.")

    def opening_ids(self, text: str) -> list[int]:
        """The ids from which a model goes on to speak a text."""
        return self._prompts.opening_ids(text).tolist()

    def codes(self, sample: Any, codebooks: int | None = None) -> np.ndarray:
        """The (codebooks, frames) codes of a row, a sample or a sequence of ids, or a sample's latent.

        Ids are read up to the first frame that is not whole and valid, as a model's output may not be.
        `codebooks` says how many they interleave, if not all: 1 for `input_ids_1cb`.
        """
        if codebooks is not None and not self.format.spec.codebook_sizes:
            raise SpeechAssetsError("This release holds latents, so it has no codebooks to choose from.")
        if isinstance(sample, Mapping):
            return self.format.encoding(sample)[:codebooks]
        ids = to_array(sample)
        if ids.size != max(ids.shape, default=0):
            raise SpeechAssetsError(f"`codes` takes one sequence of ids, not an array of shape {ids.shape}.")
        return self._prompts.codes(ids, codebooks)

    def encode(self, clips: Iterable[Any], sample_rate: int | None = None) -> list[np.ndarray]:
        """As `Encoder.encode`. The clips are not trimmed, whatever the recipe did."""
        return self.encoder.encode(clips, sample_rate)

    def decode(self, codes: Any, codebooks: int | None = None) -> np.ndarray:
        """Mono float32 audio at `sample_rate`, from all the codebooks given or from the first few."""
        return self.encoder.decode(codes, codebooks)

    @property
    def _prompts(self) -> PromptFormat:
        if not isinstance(self.format, PromptFormat):
            raise SpeechAssetsError(f"A release of {self.manifest.recipe['preset']} has no tokenizer or ids.")
        return self.format

    def _find_weights(self) -> str:
        origin = self.manifest.models["codec"]
        if self._weights or origin not in (LOCAL, PRE_ENCODED):
            return self._weights or origin
        folder = self.path.resolve() if files.is_local(self.path) else self.path
        if provenance := DatasetStore(folder.parent.parent).provenance(self.id):
            return provenance.weights
        if origin == PRE_ENCODED:
            return "published"
        raise SpeechAssetsError(
            f"Release {self.id} was made with a local checkpoint; pass it to open_release as `weights`."
        )


def open_release(
    dataset: str | os.PathLike[str],
    release: str | None = None,
    *,
    project: str | os.PathLike[str] | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> Release:
    """Opens a release by its folder or URL, or by its dataset's name: the latest, or the one named."""
    name = str(dataset)
    path = files.location(name)
    if name.isidentifier() and not (path / MANIFEST).exists():
        store = Project(project).store(name)
        path = store.release_path(store.find(release))
    elif release is not None or (path / HISTORY).exists():
        path = DatasetStore(path).release_path(DatasetStore(path).find(release))
    return Release(
        path.resolve() if files.is_local(path) else path, str(weights) if weights else None, device
    )
