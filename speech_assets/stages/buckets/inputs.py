"""`raw_audio` and `encoded`, for a corpus that may hold tars of latents beside its audio."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from speech_assets.formats.base import Format
from speech_assets.stages.buckets import tars
from speech_assets.stages.buckets.scored import scorer_identity
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import Encoded
from speech_assets.stages.raw_audio import RawAudio
from speech_assets.stages.scan import Entry, read_entries
from speech_assets.stages.tasks import Seen


class Inputs(RawAudio):
    description = (
        "One row an input: its audio's hash, length and speech span, or why it cannot be used. For a tar of "
        "latents: what its headers and JSON say. No latent is read."
    )
    compression = "lz4"

    def settings(self, dataset: Dataset) -> Any:
        """Tars are screened by `bucketed`, so that no setting but the source's has them read again."""
        if dataset.pre_encoded:
            return dataset.recipe.public()["source"]
        scorer_identity(dataset)  # a scorer that cannot be had is best found out before anything is encoded
        return super().settings(dataset)

    def takes(self, dataset: Dataset, entry: Entry) -> bool:
        return not dataset.recipe.source[entry.source].has_latents

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        if not dataset.pre_encoded:
            for table in super().run(dataset, upstream):
                for field in tars.FOUND_SCHEMA:
                    table = table.append_column(field, pa.nulls(len(table), field.type))
                yield table
        sources = dataset.recipe.source
        entries = [
            (n, entry) for n, entry in enumerate(read_entries(upstream)) if not self.takes(dataset, entry)
        ]
        yield from tars.tabulate((entry.sample, entry.source, n) for n, entry in entries if entry.sample)
        with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch:
            listings = (
                tars.Listing(sources[entry.source], entry.source, n, entry.archive, Path(scratch, str(n)))
                for n, entry in entries
                if entry.archive
            )
            with closing(dataset.workers.in_order(tars.list_samples, listings)) as listed:
                for file in listed:
                    dataset.progress.note("reading tars")
                    yield from tars.take_listed(file)
        for _, entry in entries:
            if entry.archive:
                Seen(entry.archive.path, entry.stamp).confirm()
        yield tars.WHOLE_SCHEMA.empty_table()  # so that a partition of empty tars has these columns too


class Latents(Encoded):
    description = (
        "One row an input. The latent of each clip that is still kept is in the cache; one that came in a "
        "tar stays there."
    )

    def is_idle(self, dataset: Dataset) -> bool:
        return dataset.pre_encoded

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        return {}

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        return (table.drop_columns("encoding") for table in super().run(dataset, upstream))
