"""All the stages in a row, without Dagster."""

from speech_assets.stages import partitioned, published, selected
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.scan import scan


def build(dataset: Dataset) -> published.Publication:
    found = scan(dataset)
    for partition in selected.pending(dataset, found):
        partitioned.materialize(dataset, layout_of(dataset.format_class).stages, partition)
    return published.publish(dataset, found)
