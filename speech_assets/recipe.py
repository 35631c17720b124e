"""The settings that every dataset has. Each format adds its own, and gives the preset's defaults."""

import os
import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from speech_assets.audio.synthesis import Synthesizer
from speech_assets.audio.transcribe import TranscriptCheck
from speech_assets.codecs.base import Precision
from speech_assets.codecs.devices import DEVICE_CHOICE
from speech_assets.errors import SpeechAssetsError
from speech_assets.settings import PRIVATE, Location, Settings, recipe_folder, resolve
from speech_assets.sources import SOURCES, Source
from speech_assets.targets import Target

LONGEST_CLIP_S = 3600.0
HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(@[\w./-]+)?")
CHECKPOINT_SUFFIXES = (".pth", ".pt", ".th", ".bin", ".ckpt", ".safetensors", ".json")


def _model_name(value: str, info: ValidationInfo) -> str:
    if value.lower() in ("published", "untrained"):
        return value.lower()
    path = resolve(value, recipe_folder(info))
    on_hub = HUB_ID.fullmatch(value) and not value.endswith(CHECKPOINT_SUFFIXES)
    return value if on_hub and not os.path.exists(path) else path  # noqa: PTH110


def _source(value: Any, info: ValidationInfo) -> Source:
    if isinstance(value, Source):
        return value
    if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
        raise ValueError("a source needs a `kind` and a `path`, as in {kind: librispeech, path: LibriSpeech}")
    try:
        source = SOURCES.load(value["kind"])
    except SpeechAssetsError as error:
        raise ValueError(str(error)) from None
    return source.model_validate(value, context=info.context)


ModelName = Annotated[str, AfterValidator(_model_name)]
"""A Hub id[@revision] as it stands, or a local path made absolute."""
Share = Annotated[float, Field(ge=0, le=1)]


class Filter(Settings):
    """The values of one corpus column that are kept. A sample that lacks the column is dropped."""

    min: float | None = None
    max: float | None = None
    one_of: tuple[str | float | bool, ...] | None = None


class Splits(Settings):
    """Shares of speakers held out from samples that have no split of their own."""

    validation: Share = 0.0
    test: Share = 0.0

    @model_validator(mode="after")
    def _leave_some_to_train(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("`validation` and `test` are shares, and must add up to less than 1")
        return self


class Gates(Settings):
    """When a build refuses to publish. A share of 1 lifts a gate."""

    max_fault_share: Share = 0.05
    min_faults: int = Field(10, ge=1)
    max_shrink_share: Share = 0.2


class Recipe(Settings):
    """One dataset. docs/recipes.md describes each setting."""

    preset: str
    source: tuple[Annotated[Source, BeforeValidator(_source)], ...] = ()

    codec: str
    weights: Annotated[ModelName, PRIVATE] = "published"
    model: str | None = None
    codebooks: int | None = Field(None, ge=1)
    precision: Precision = "float32"
    prove_weights: Annotated[bool | None, PRIVATE] = None

    trim: bool = False
    trim_margin_s: float = Field(0.1, ge=0, le=10)
    min_duration_s: float = Field(0.1, ge=0)
    max_duration_s: float = Field(600.0, gt=0, le=LONGEST_CLIP_S)
    min_chars_per_s: float | None = Field(None, ge=0)
    max_chars_per_s: float | None = Field(None, gt=0)
    filters: dict[str, Filter] = Field(default_factory=dict)
    synthesis: Synthesizer | None = None
    transcript_check: TranscriptCheck | None = None

    splits: Splits | None = None
    duplicates: Literal["drop", "keep"] = "drop"
    exclude: Annotated[Location | None, PRIVATE] = None
    extra_columns: tuple[Annotated[str, Field(pattern=r"^[^:]+(:(int|float))?$")], ...] = ()
    seed: int = 0
    partition_size: int = Field(512, ge=1, le=100_000)

    gates: Annotated[Gates, PRIVATE] = Gates()
    publish_to: Annotated[Target | None, PRIVATE] = None
    schedule: Annotated[str | None, PRIVATE] = None
    timezone: Annotated[str, PRIVATE] = "UTC"
    device: Annotated[str, PRIVATE] = "auto"
    workers: Annotated[int | None, Field(ge=1), PRIVATE] = None

    def corpus_filters(self) -> dict[str, Filter]:
        """The filters that can be applied to a sample as its source gives it."""
        return self.filters

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [value]

    @field_validator("transcript_check", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        return ({} if value else None) if isinstance(value, bool) else value

    @field_validator("extra_columns", mode="before")
    @classmethod
    def _usual_columns(cls, value: Any) -> Any:
        return (("id", "speaker", "duration_s") if value else ()) if isinstance(value, bool) else value

    @field_validator("codec", "precision", "duplicates", "device", mode="before")
    @classmethod
    def _in_any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("device")
    @classmethod
    def _known_device(cls, value: str) -> str:
        if not DEVICE_CHOICE.fullmatch(value):
            raise ValueError(f"`{value}` is none of auto, cpu, mps, cuda and cuda:N")
        return value

    @field_validator("schedule")
    @classmethod
    def _cron(cls, value: str | None) -> str | None:
        if value is not None:
            from cronsim import CronSim, CronSimError

            try:
                if len(value.split()) != 5:
                    raise CronSimError("it needs five fields")
                CronSim(value, datetime.min)
            except CronSimError as error:
                raise ValueError(f'`{value}` is not a cron schedule such as "0 3 * * *": {error}') from None
        return value

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, value: str) -> str:
        if value != "UTC" and value not in available_timezones():
            raise ValueError(f"`{value}` is not a time zone such as Europe/Berlin")
        return value
