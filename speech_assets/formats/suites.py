"""Runs expectations as a Great Expectations suite over a frame of facts."""

import functools
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.base import Expectation
from speech_assets.imports import lasting

MOST_LISTED = 20
Facts = Mapping[str, Sequence[Any] | np.ndarray]

_one_at_a_time = threading.Lock()


class CheckResult(msgspec.Struct, frozen=True):
    name: str
    checked: int = 0
    failed: int = 0
    offenders: tuple[str, ...] = ()
    """The first ids that failed."""
    findings: tuple[str, ...] = ()
    blocking: bool = True

    @property
    def passed(self) -> bool:
        return not self.failed

    def sentence(self) -> str:
        offenders = f" for {', '.join(self.offenders[:5])}" if self.offenders else ""
        more = f" and {self.failed - 5:,} more" if self.offenders and self.failed > 5 else ""
        return f"`{self.name}` failed{offenders}{more}: {'; '.join(self.findings[:3])}"


class ChecksFailed(SpeechAssetsError):
    def __init__(self, results: Sequence[CheckResult]) -> None:
        failures = [result.sentence() for result in results if result.blocking and not result.passed]
        super().__init__(f"Nothing was published. The check {'. The check '.join(failures)}.")
        self.results = results


def require(results: Sequence[CheckResult]) -> None:
    if any(result.blocking and not result.passed for result in results):
        raise ChecksFailed(results)


def merge(results: Iterable[CheckResult]) -> list[CheckResult]:
    """One result a check, from the results for several stretches of rows."""
    merged: dict[str, CheckResult] = {}
    for new in results:
        old = merged.get(new.name, CheckResult(new.name))
        merged[new.name] = CheckResult(
            new.name,
            old.checked + new.checked,
            old.failed + new.failed,
            (old.offenders + new.offenders)[:MOST_LISTED],
            (old.findings + new.findings)[:MOST_LISTED],
            new.blocking,
        )
    return list(merged.values())


def validate(
    expectations: Sequence[Expectation], ids: Sequence[str], facts: Sequence[Facts]
) -> list[CheckResult]:
    """One result a check. `facts` holds consecutive stretches of the rows that `ids` names."""
    names = list(dict.fromkeys(expectation.check for expectation in expectations))
    if not ids:
        return [CheckResult(name) for name in names]
    import pandas as pd

    columns = {name: itertools.chain(*(part[name] for part in facts)) for name in (facts[0] if facts else ())}
    frame = pd.DataFrame({name: list(values) for name, values in columns.items()})
    if len(frame) != len(ids):  # Great Expectations passes whatever rows it is not shown
        finding = f"{len(frame):,} rows were read where {len(ids):,} were written"
        return [CheckResult(name, len(ids), len(ids), findings=(finding,)) for name in names]
    with _one_at_a_time:
        outcomes = _run_suite(expectations, frame)
    failures: dict[str, dict[int, None]] = {name: {} for name in names}
    findings: dict[str, list[str]] = {name: [] for name in names}
    for expectation, positions in outcomes:
        failures[expectation.check].update(dict.fromkeys(positions))
        findings[expectation.check].append(_finding(expectation, frame[expectation.column][positions[0]]))
    return [
        CheckResult(
            name,
            len(ids),
            len(failures[name]),
            tuple(ids[position] for position in sorted(failures[name])[:MOST_LISTED]),
            tuple(findings[name]),
        )
        for name in names
    ]


def _finding(expectation: Expectation, value: Any) -> str:
    low, high = expectation.low, expectation.high
    wanted = f"{low}" if low == high else f"at least {low}" if high is None else f"from {low} to {high}"
    return f"{expectation.column} is {value}, and should be {'unique' if expectation.unique else wanted}"


def _run_suite(expectations: Sequence[Expectation], frame: Any) -> list[tuple[Expectation, list[int]]]:
    """The expectations that failed, each with the positions of its rows."""
    gx, whole_frame = prepare()
    suite, alike = [], _alike(expectations, frame)
    for number, (claim, *_) in enumerate(alike):
        about = {"column": claim.column, "meta": {"number": number}}
        if claim.unique:
            suite.append(gx.expectations.ExpectColumnValuesToBeUnique(**about))
        else:
            bounds = {"min_value": claim.low, "max_value": claim.high}
            suite.append(gx.expectations.ExpectColumnValuesToBeBetween(**about, **bounds))
        if frame[claim.column].hasnans:  # a NaN or None passes every other expectation
            suite.append(gx.expectations.ExpectColumnValuesToNotBeNull(**about))
    batch = whole_frame.get_batch({"dataframe": frame})
    checks = gx.ExpectationSuite("facts", expectations=suite)
    if batch.validate(checks, result_format="BOOLEAN_ONLY").success:  # quicker than finding the rows too
        return []
    report = batch.validate(checks, result_format="COMPLETE")
    return [
        (claim, result.result.get("unexpected_index_list") or list(range(len(frame))))
        for result in report.results
        if not result.success
        for claim in alike[result.expectation_config.meta["number"]]
    ]


def _alike(expectations: Sequence[Expectation], frame: Any) -> list[list[Expectation]]:
    """Those that make one claim of equal columns. Each costs 6 ms however few the rows, so they share it."""
    groups = defaultdict(list)
    for claim in expectations:
        values = frame[claim.column].to_numpy()
        content = values.tobytes() if values.dtype == np.int64 else claim.column
        groups[claim.low, claim.high, claim.unique, content].append(claim)
    return list(groups.values())


@functools.cache
def prepare() -> tuple[Any, Any]:
    """Imports Great Expectations, which takes seconds, and gives it with a batch definition for any frame."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    with lasting():
        import great_expectations as gx

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    asset = context.data_sources.add_pandas("facts").add_dataframe_asset("facts")
    return gx, asset.add_batch_definition_whole_dataframe("facts")
