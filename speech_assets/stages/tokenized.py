"""`tokenized`: turns each encoding into the format's record, and checks the records as written."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from speech_assets.arrays import from_npy
from speech_assets.formats import suites
from speech_assets.formats.base import Format
from speech_assets.formats.suites import CheckResult
from speech_assets.rows import from_table, read_tables
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.partitioned import Stage

RECORD = "record."
"""Starts the name of a column that goes into the release."""


class Tokenized(Stage):
    name = "tokenized"
    description = "One row an input, with the record that the release will hold if the sample is selected."

    def settings(self, dataset: Dataset) -> Any:
        return dataset.format.identity()

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        return {RECORD + name: meaning for name, meaning in format_class.columns.items()}

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        dataset.progress.note("tokenizing")
        for table in read_tables(upstream):
            kept = table["reason"].is_null().to_numpy()
            encodings = [from_npy(content) for content in table["encoding"].drop_null().to_pylist()]
            table = table.drop_columns("encoding")
            made = dataset.format.tokenize(from_table(table.filter(kept)), encodings)
            spread = made.take(pa.array(np.cumsum(kept) - 1, mask=~kept))
            for name in spread.column_names:
                table = table.append_column(RECORD + name, spread[name])
            yield table

    def checks(self, format_class: type[Format]) -> Mapping[str, str]:
        return format_class.checks

    def check(self, dataset: Dataset, output: Path) -> list[CheckResult]:
        ids, facts = [], []
        for table in read_tables(output):
            if len(kept := table.filter(table["reason"].is_null())):
                ids += kept["id"].to_pylist()
                facts.append(dataset.format.facts(records(kept)))
        claims = [claim for claim in dataset.format.expectations() if not claim.shards_only]
        return suites.validate(claims, ids, facts)


def records(table: pa.Table) -> pa.Table:
    names = [name for name in table.column_names if name.startswith(RECORD)]
    return table.select(names).rename_columns([name.removeprefix(RECORD) for name in names])
