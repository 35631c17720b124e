"""The settings of the `dacvae_buckets` preset."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from speech_assets.formats.routing import CARD_RANGES, MEASURES, Range, Routing
from speech_assets.recipe import Filter, Recipe
from speech_assets.registry import suggestion
from speech_assets.scoring.names import EMOTIONS, FOLDERS, SCORES
from speech_assets.scoring.scorer import Scorer
from speech_assets.settings import PRIVATE, Location
from speech_assets.sources.latents import FRAMES_PER_S
from speech_assets.sources.rows import column_key


def spelling(name: Any, known: Iterable[str]) -> str | None:
    """The known name that this one means, whatever its case and punctuation. A folder's name will do."""
    key = column_key(str(name))
    return next((one for one in known if key in (column_key(one), column_key(FOLDERS.get(one, one)))), None)


def _known(name: Any, known: Iterable[str], noun: str) -> str:
    if found := spelling(name, known):
        return found
    raise ValueError(f"there is no {noun} `{name}`; {suggestion(str(name), known)}")


class BucketRecipe(Recipe):
    codec: str = "dacvae"
    min_duration_s: float = Field(1 / FRAMES_PER_S, ge=0)
    partition_size: int = Field(1024, ge=1, le=100_000)

    scores: Annotated[Location | None, PRIVATE] = None
    """A table of `id`, the scores and perhaps `caption`. It wins over the source's own scores."""
    scorer: Scorer | Literal[False] | None = None
    """Scores the clips that have none. Unset, it is on only if nothing else gives scores."""
    synthetic_scores: bool = False
    """Whether the scores are made up, which the card then says."""

    emotions: tuple[str, ...] = EMOTIONS
    emotion_threshold: float = Field(2.5, allow_inf_nan=False)
    attributes: dict[str, Range] = Field(default_factory=lambda: CARD_RANGES, validate_default=True)
    """Ranges by name, or a list of the card's attributes."""
    bucket_cap: int | None = Field(10_000, ge=1, le=1 << 40)
    samples_per_tar: int = Field(4096, ge=1, le=100_000)

    bare_latents: bool = False
    """Writes latents without a `.npy` header, for loaders that use `np.frombuffer`."""
    language: str | None = None
    """For samples whose source names none."""

    @field_validator("scorer", mode="before")
    @classmethod
    def _published_scorer(cls, value: Any) -> Any:
        return {} if value is True or value == "published" else value

    @field_validator("emotions", mode="before")
    @classmethod
    def _known_emotions(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) else value
        return (
            sorted({_known(name, EMOTIONS, "emotion") for name in names})
            if isinstance(names, list)
            else value
        )

    @field_validator("attributes", mode="before")
    @classmethod
    def _known_attributes(cls, value: Any) -> Any:
        given = [value] if isinstance(value, str) else value
        given = dict.fromkeys(map(str, given)) if isinstance(given, list) else given
        if not isinstance(given, dict):
            return value
        ranges = {_known(name, MEASURES, "attribute"): span for name, span in given.items()}
        for name, span in ranges.items():
            if span is None and name not in CARD_RANGES:
                raise ValueError(f"`{name}` has no usual range; give one, as in {{{name}: [0, 4]}}")
        return {name: CARD_RANGES[name] if ranges[name] is None else ranges[name] for name in sorted(ranges)}

    def corpus_filters(self) -> dict[str, Filter]:
        """A filter on a score must wait until the sample has been scored."""
        return {name: wanted for name, wanted in self.filters.items() if not spelling(name, SCORES)}

    def routing(self) -> Routing:
        return Routing(self.emotions, self.emotion_threshold, self.attributes)
