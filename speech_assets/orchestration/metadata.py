"""What the Dagster UI shows of each materialization and check."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.suites import CheckResult
from speech_assets.lineage.diff import Setting, compare, previous
from speech_assets.lineage.ledger import Ledger, open_ledger
from speech_assets.reasons import REASONS
from speech_assets.report.server import report_url
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.partitioned import Output
from speech_assets.stages.scan import Scan
from speech_assets.stages.selected import Selection
from speech_assets.store import sql
from speech_assets.store.datasets import Manifest

MOST_DROPS_SHOWN = 100
MOST_CHANGES_SHOWN = 25
ENCODED_NOW = "clips encoded now"
"""A cluster's head reads this back from its workers' runs."""
ROW_COLUMNS = {
    "id": "The corpus's own id.",
    "text": "The transcript.",
    "speaker": "The speaker, where the corpus names one.",
    "stage": "The stage that dropped the sample.",
    "reason": "Why it was dropped; null while it is kept.",
    "value": "What was measured.",
    "limit": "What that was held against.",
}
LEDGER_COLUMNS = {
    "origin": "The file and line, or the tar and member, that the input came from.",
    "file": "The shard that holds a kept sample.",
    "row": "Its position there.",
}
REHEARSAL = "The weights are untrained: lengths, drops and timings are real, and the codes mean nothing."


def schema(columns: Mapping[str, str], *, ledger: bool = True) -> dict[str, Any]:
    described = {**ROW_COLUMNS, **columns} if ledger else columns
    listed = [dg.TableColumn(name, type="", description=meaning) for name, meaning in described.items()]
    return {"dagster/column_schema": dg.TableSchema(listed)}


def of_scan(scan: Scan, pending: int) -> dict[str, Any]:
    samples = sum(partition.entries for partition in scan.partitions) - scan.archives
    shown = {"archives": scan.archives, "partitions": len(scan.partitions), "partitions to run": pending}
    return {**_counts(samples - sum(scan.dropped.values()), scan.dropped), **shown}


def of_output(dataset: Dataset, output: Output, encoded_clips: int, encoded_s: float) -> dict[str, Any]:
    speed = (encoded_s or output.kept_hours * 3600) / max(output.elapsed_s, 1e-3)
    return {
        **_counts(output.kept, output.dropped),
        "hours kept": round(output.kept_hours, 4),
        "speed (× real time)": round(speed, 2),
        ENCODED_NOW: encoded_clips,
        **_dropped_samples(dataset.work.path(output.file), output.dropped),
        **({"rehearsal": REHEARSAL} if dataset.model.weights.untrained else {}),
    }


def of_selection(dataset: Dataset, selection: Selection) -> dict[str, Any]:
    ledger = dataset.work.path(selection.ledger)
    return {
        **_counts(selection.kept, selection.dropped),
        "hours kept": round(selection.kept_hours, 4),
        "speed (inputs a second)": round(selection.inputs / max(selection.elapsed_s, 1e-3)),
        **_dropped_samples(ledger, selection.dropped),
    }


def of_release(dataset: Dataset, manifest: Manifest) -> dict[str, Any]:
    from speech_assets.report.plots import plots

    with open_ledger(dataset.store, manifest.id) as ledger:
        changes, drawn = _changes(ledger), plots(ledger, dataset.format, dpi=110)
    return {
        **({"rehearsal": REHEARSAL} if manifest.rehearsal else {}),
        "release": manifest.id,
        "report": dg.MetadataValue.url(report_url(dataset.project, dataset.name, manifest.id)),
        "why": dg.MetadataValue.md(f"[Ask what became of a sample](/guess/{dataset.name}_why/playground)"),
        "path": dg.MetadataValue.path(str(dataset.store.release_path(manifest.id))),
        **_counts(manifest.kept, manifest.dropped),
        "hours kept": round(manifest.kept_hours, 4),
        "shards": len(manifest.shards),
        "megabytes": round(sum(file.size for file in manifest.files.values()) / 1e6, 2),
        **changes,
        **{title.lower(): dg.MetadataValue.md(f"![{title}]({url})") for title, url in drawn.items()},
        **_dropped_samples(ledger.path, manifest.dropped),
    }


def of_story(lines: Sequence[tuple[str, str]]) -> dict[str, Any]:
    shown: dict[str, str] = {}
    for label, text in lines:
        shown[label] = f"{shown[label]}; {text}" if label in shown else text
    return shown


def _changes(ledger: Ledger) -> dict[str, Any]:
    """What `diff` says, unless the release before has been removed."""
    if (before := previous(ledger)) is None:
        return {"changes": "This is the first release."}
    try:
        found = compare(ledger, before)
    except SpeechAssetsError:
        return {}
    tables = {
        "changes by cause": found.tallies,
        "changed samples": list(found.changes(MOST_CHANGES_SHOWN)),
        "changed settings": [Setting(s.name, str(s.before), str(s.after)) for s in found.settings],
    }
    return {
        "changes": f"{found.figures()} since release {before}",
        **{name: _table(msgspec.to_builtins(rows)) for name, rows in tables.items() if rows},
    }


def of_check(result: CheckResult) -> dict[str, Any]:
    shown: dict[str, Any] = {"checked": result.checked, "failed": result.failed}
    if result.findings:
        shown["findings"] = "; ".join(result.findings)
    if result.offenders:
        shown["offending ids"] = _table([{"id": offender} for offender in result.offenders])
    return shown


def _counts(kept: int, dropped: Mapping[str, int]) -> dict[str, Any]:
    counts: dict[str, Any] = {"dagster/row_count": kept, "kept": kept, "dropped": sum(dropped.values())}
    if dropped:
        reasons = [
            {"reason": name, "samples": n, "meaning": REASONS.get(name, "")} for name, n in dropped.items()
        ]
        counts["drops by reason"] = _table(reasons)
    return counts


def _dropped_samples(path: Path, dropped: Mapping[str, int]) -> dict[str, Any]:
    """Some of each reason, so that a common one does not hide the rare."""
    if not dropped:
        return {}
    share = max(1, MOST_DROPS_SHOWN // len(dropped))
    with sql.database(path) as db:
        query = f"SELECT id, reason, detail FROM {sql.parquet(path)} WHERE reason = "
        rows = [
            row for reason in dropped for row in sql.records(db, f"{query}{sql.quote(reason)} LIMIT {share}")
        ]
    return {"dropped samples": _table(rows)}


def _table(rows: list[dict[str, Any]]) -> dg.TableMetadataValue:
    """A table, not Markdown, so that a corpus's words stay text."""
    kinds = {name: "int" if isinstance(value, int) else "string" for name, value in rows[0].items()}
    columns = dg.TableSchema([dg.TableColumn(name, kind) for name, kind in kinds.items()])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], columns)
