"""Builds a dataset, for the command line and for Python programs."""

import os
from collections.abc import Callable

from speech_assets.errors import SpeechAssetsError, explaining
from speech_assets.imports import lasting
from speech_assets.project import Project
from speech_assets.stages import build as stages
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.scan import Partition


def build(
    dataset: str, *, project: str | os.PathLike[str] | None = None, limit: int | None = None
) -> stages.Built:
    """Brings a dataset up to date, as `speech-assets build` does. The project is the working directory's.

    With a `limit` it makes a trial release of the first inputs, which never becomes the latest.
    """
    if limit is not None and limit < 1:
        raise SpeechAssetsError(f"`limit` is {limit}, and must be 1 or more.")
    return run(Dataset(Project(project), dataset, limit))


def run(
    dataset: Dataset, on_partition: Callable[[list[Partition], int], None] = lambda due, done: None
) -> stages.Built:
    if dataset.limit is None:
        with lasting():
            from speech_assets.orchestration import driver

        return driver.build(dataset, on_partition)
    # Dagster is not told, or it would show the trial as the dataset's state.
    with explaining(), dataset.exclusive():
        before = dataset.store.latest()
        return stages.summary(dataset, stages.build(dataset), before)
