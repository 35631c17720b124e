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
    license: str | None = None
    """The corpus's licence for the card, as the Hub spells it, over the layout's own."""
    attribution: str | None = None
    """Whom the card credits, over the layout's own."""

    corpus: ClassVar[Credit] = Credit("A speech corpus", "unknown")
    has_images: ClassVar[bool] = False

    @abstractmethod
    def scan(self) -> Iterator[Sample | Archive]:
        """Lists the corpus in an order that depends on nothing else, without decoding audio.

        A bad line or file is a sample with a `drop`. A corpus that cannot be listed at all raises
        `SpeechAssetsError`. Whether a sample's audio exists, and whether its text is empty, is checked later.
        """

    def unpack(self, archive: Archive) -> Iterator[Sample]:
        """The samples in an archive that `scan` listed."""
        raise NotImplementedError(f"The {self.kind} source lists no archives.")

    def credit(self) -> Credit:
        return self.corpus._replace(
            license=self.license or self.corpus.license,
            attribution=self.attribution or self.corpus.attribution,
        )
