"""`build`, for Python programs."""

import os

from speech_assets.orchestration import driver
from speech_assets.project import Project
from speech_assets.stages.dataset import Dataset


def build(dataset: str, *, project: str | os.PathLike[str] | None = None) -> driver.Built:
    """Brings a dataset up to date, as `speech-assets build` does. The project is the working directory's."""
    return driver.build(Dataset(Project(project), dataset))
