"""A release, opened for reading."""

import os
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from speech_assets.codecs import CodecConfig, CodecSpec
from speech_assets.codecs.devices import available_devices
from speech_assets.codecs.weights import LOCAL
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import FORMATS
from speech_assets.formats.base import Format, Record
from speech_assets.project import Project
from speech_assets.stages.tasks import Model
from speech_assets.store import files
from speech_assets.store.datasets import MANIFEST, DatasetStore, read_manifest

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
    def model(self) -> Model:
        """The codec that made the release, and no other."""
        recipe = self.format.recipe
        config = CodecConfig(
            recipe.codec, self._find_weights(), recipe.model, recipe.codebooks, recipe.precision
        )
        model = Model.locate(config, files.checksum)
        if model.digest != self.manifest.weights_digest:
            raise SpeechAssetsError(
                f"{config.weights} are not the weights that release {self.id} was made with."
            )
        return model

    def record(self, file: str, row: int) -> Record:
        """The sample at a position in a shard, as `why` gives it."""
        for table in self.format.read_shard(self.path / file):
            if row < len(table):
                return table.slice(row, 1).to_pylist()[0]
            row -= len(table)
        raise SpeechAssetsError(f"{self.path / file} has no such row.")

    def codes(self, record: Record) -> np.ndarray:
        """A row's or sample's (codebooks, frames) codes, or its (frames, channels) latent."""
        return self.format.encoding(record)

    def decode(self, codes: np.ndarray, codebooks: int | None = None) -> np.ndarray:
        """Mono float32 audio at `sample_rate`, from all the codebooks given or from the first few."""
        if codebooks is not None and not (self.spec.codebook_sizes and 1 <= codebooks <= len(codes)):
            held = f"{len(codes)} codebooks" if self.spec.codebook_sizes else "latents, not codebooks"
            raise SpeechAssetsError(f"This release holds {held}, so {codebooks} cannot be decoded.")
        if not codes.size:
            return np.zeros(0, np.float32)
        return self.model.load(available_devices(self._device)[0]).decode(codes[:codebooks])

    def _find_weights(self) -> str:
        origin = self.manifest.models["codec"]
        if self._weights or origin != LOCAL:
            return self._weights or origin
        folder = self.path.resolve() if files.is_local(self.path) else self.path
        if provenance := DatasetStore(folder.parent.parent).provenance(self.id):
            return provenance.weights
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
    elif release is not None or (path / "history.json").exists():
        path = DatasetStore(path).release_path(DatasetStore(path).find(release))
    return Release(
        path.resolve() if files.is_local(path) else path, str(weights) if weights else None, device
    )
