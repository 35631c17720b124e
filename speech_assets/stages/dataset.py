"""A recipe joined to its store, models and workers: what every stage is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from speech_assets.codecs import CODECS, CodecConfig, CodecFamily, CodecSpec, Weights
from speech_assets.codecs.weights import PRE_ENCODED, UNTRAINED
from speech_assets.formats import FORMATS
from speech_assets.formats.base import Format
from speech_assets.project import Project
from speech_assets.stages.tasks import Model
from speech_assets.stages.workers import Workers
from speech_assets.store.cache import Cache
from speech_assets.store.files import fingerprint, location

DECODING_VERSION = 1
"""Part of every cache key. It goes up when a file would be decoded, trimmed or resampled differently."""


@dataclass
class Progress:
    """What has gone through the codec since this object was made."""

    clips: int = 0
    audio_s: float = 0.0
    found_s: float = 0.0
    """The audio found to need encoding so far, whether or not it has been encoded yet."""
    listener: Callable[[str], None] = field(default=lambda activity: None)
    """Told what is being done, whenever that or a count changes."""

    def note(self, activity: str) -> None:
        self.listener(activity)

    def encoded(self, clips: int, audio_s: float) -> None:
        self.clips += clips
        self.audio_s += audio_s
        self.note("encoding")


class Dataset:
    """It looks at weights and tokenizer once, so make a new one for each build."""

    def __init__(self, project: Project, name: str, limit: int | None = None) -> None:
        """With a `limit` it is a trial of the corpus's first inputs, which shares only the cache."""
        self.project = project
        self.name = name
        self.recipe = project.recipe(name)
        self.limit = limit
        self.store = project.store(name) if limit is None else project.store(name).trials
        self.work = self.store.work
        self.index = project.index
        self.exclusive = project.exclusive
        self.format_class: type[Format] = FORMATS.load(self.recipe.preset)
        self.progress = Progress()
        self.remembered: dict[str, Any] = {}
        """What stages have worked out about this dataset's settings."""

    @cached_property
    def family(self) -> CodecFamily:
        return CODECS.load(self.recipe.codec)

    @property
    def pre_encoded(self) -> bool:
        """Whether the whole corpus is latents already, so that no weights are needed."""
        return self.format_class.takes_latents and all(source.has_latents for source in self.recipe.source)

    @cached_property
    def model(self) -> Model:
        recipe = self.recipe
        config = CodecConfig(recipe.codec, recipe.weights, recipe.model, recipe.codebooks, recipe.precision)
        if self.pre_encoded:
            return Model(config, Weights((), PRE_ENCODED), "")
        return Model.locate(config, self.index.checksum)

    @cached_property
    def codec_identity(self) -> Any:
        """Everything besides the audio that decides an encoding."""
        config = self.model.config
        versions = DECODING_VERSION, self.family.version
        return versions, config.name, self.model.digest, config.codebooks, config.precision

    @cached_property
    def spec(self) -> CodecSpec:
        if self.pre_encoded:  # an untrained model has the published one's shape
            return self.family.describe(self.model.config, UNTRAINED)

        def describe() -> CodecSpec:  # in a worker, as it may import torch
            [(_, spec)] = self.workers.on_cpu(Model.describe, [self.model])
            return spec

        return self.index.remember(fingerprint("spec", self.codec_identity), CodecSpec, describe)

    @cached_property
    def format(self) -> Format:
        return self.format_class(self.recipe, self.spec)

    @cached_property
    def workers(self) -> Workers:
        return Workers(self.recipe.device, self.recipe.workers, self.model.n_bytes)

    def cache(self, kind: str, settings: Any) -> Cache:
        return Cache.of(location(self.project.data_dir), self.index, kind, settings)
