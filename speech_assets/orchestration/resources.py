"""What assets and the sensor are handed."""

from pathlib import Path

from speech_assets.project import Project
from speech_assets.stages.dataset import Dataset


class Datasets:
    """Opens a project's datasets, reading the recipe anew each time, since a daemon outlives its edits."""

    def __init__(self, folder: Path, held: Dataset | None = None) -> None:
        """A `held` dataset is used as it is, so that one build shares its progress over all its runs."""
        self.folder = folder
        self.held = held

    def open(self, name: str) -> Dataset:
        return self.held or Dataset(Project(self.folder), name)
