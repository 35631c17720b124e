"""What a source is."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from speech_assets.sample import Archive, Sample
from speech_assets.settings import Settings


class Credit(NamedTuple):
    """What a card says of a corpus."""

    name: str
    license: str
    """A licence id as the Hugging Face Hub spells it, or `unknown`."""
    attribution: str = ""
    language: str | None = None


class Source(Settings):
    """A corpus: its settings in the recipe, and the code that lists it."""

    kind: str
    title: str | None = None
    """What the card calls the corpus, over the layout's own name."""
    synthetic: bool = False
    """Whether the corpus was made by a program, which the card then says."""
    license: str | None = None
    """The corpus's licence for the card, as the Hub spells it, over the layout's own."""
    attribution: str | None = None
    """Whom the card credits, over the layout's own."""

    corpus: ClassVar[Credit] = Credit("A speech corpus", "unknown")
    has_images: ClassVar[bool] = False
    has_latents: ClassVar[bool] = False
    """Whether its samples are already encoded, and have no audio."""

    @abstractmethod
    def scan(self) -> Iterator[Sample | Archive]:
        """Lists the corpus in an order that depends on nothing else, without decoding audio.

        A bad line or file is a sample with a `drop`. A corpus that cannot be listed at all raises
        `SpeechAssetsError`. Whether a sample's audio exists, and whether its text is empty, is checked later.
        """

    def unpack(self, archive: Archive) -> Iterator[Sample]:
        """The samples in an archive that `scan` listed."""
        raise NotImplementedError(f"The {self.kind} source lists no archives.")

    def is_traceable(self) -> bool:
        """Whether `scan` learns all through `blobs` and `listing`, so that a refresh may skip it."""
        return type(self).__module__.startswith("speech_assets.sources.")

    def credit(self) -> Credit:
        return self.corpus._replace(
            name=self.title or self.corpus.name,
            license=self.license or self.corpus.license,
            attribution=self.attribution or self.corpus.attribution,
        )
