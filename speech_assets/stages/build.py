"""All the stages in a row, without Dagster, and what a build tells its caller."""

import msgspec

from speech_assets.stages import partitioned, published, selected
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import scan


class Built(msgspec.Struct, frozen=True):
    release: str
    path: str
    inputs: int
    kept: int
    dropped: dict[str, int]
    encoded: int
    """How many clips went through the codec in this build."""
    hours: float
    rehearsal: bool
    trial: bool
    changed: bool
    """Whether the release is another than the last."""
    warnings: list[str]
    """The findings of the checks that do not block."""


def build(dataset: Dataset) -> published.Publication:
    found = scan(dataset)
    for partition in selected.pending(dataset, found):
        partitioned.materialize(dataset, layout_of(dataset.format_class).stages, partition)
    return published.publish(dataset, found)


def summary(dataset: Dataset, publication: published.Publication, before: str | None) -> Built:
    manifest = publication.manifest
    return Built(
        manifest.id,
        str(dataset.store.release_path(manifest.id)),
        manifest.inputs,
        manifest.kept,
        manifest.dropped,
        dataset.progress.clips,
        manifest.kept_hours,
        manifest.rehearsal,
        manifest.limit is not None,
        manifest.id != before,
        [finding for result in publication.checks if not result.passed for finding in result.findings],
    )
