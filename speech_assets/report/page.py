"""Writes a report: one HTML file that needs no server and no network."""

import base64
import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.suites import CheckResult
from speech_assets.lineage import distributions
from speech_assets.lineage.ledger import ATTEMPT, Ledger
from speech_assets.lineage.statistics import HOURS
from speech_assets.reasons import REASONS
from speech_assets.release import Release
from speech_assets.report import listening, table
from speech_assets.report.plots import plots
from speech_assets.stages import gates, published
from speech_assets.stages.clips import speech_cache
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.store import files
from speech_assets.wording import duration

SPEAKERS_LISTED = 12
FOLDER = Path(__file__).parent


def write_report(dataset: Dataset, ledger: Ledger, target: Path, *, kept: int, dropped: int) -> None:
    """`kept` clips are reconstructed, and the audio of `dropped` others is put in the page."""
    release = None if ledger.release == ATTEMPT else Release(ledger.store.release_path(ledger.release))
    steps, n_kept = distributions.funnel(ledger)
    counts = Counter[str]()
    for drop in (drop for step in steps for drop in step.drops):
        counts[drop.reason] += drop.samples
    allowed = table.allowances(counts)
    listed = {reason: allowed[reason] for reason, _ in counts.most_common()}
    [(hours,)] = ledger.db.execute(f"SELECT {HOURS} FROM {ledger.table} WHERE reason IS NULL").fetchall()
    script = (FOLDER / "report.js").read_text(encoding="utf-8")
    context = {
        "name": dataset.name,
        "ledger": ledger,
        "release": release,
        "inputs": n_kept + counts.total(),
        "kept": n_kept,
        "hours": hours,
        "steps": steps,
        "counts": counts,
        "listed": listed,
        "meanings": REASONS,
        "speakers": distributions.speakers(ledger, SPEAKERS_LISTED),
        "plots": plots(ledger, release.format if release else None, dpi=200),
        "clips": listening.dropped_clips(ledger, speech_cache(dataset), dropped),
        **(_of_release(dataset, ledger, release, kept) if release else {}),
        "blocks": table.blocks(ledger, listed),
        "style": (FOLDER / "report.css").read_text(encoding="utf-8"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(FOLDER), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters |= {"count": "{:,}".format, "share": _share, "duration": duration}
    with files.draft(target.parent) as drafted:
        pages.get_template("report.html.j2").stream(context).dump(str(drafted), "utf-8")
        files.commit(drafted, target)


def _of_release(dataset: Dataset, ledger: Ledger, release: Release, kept: int) -> dict[str, Any]:
    provenance = ledger.store.provenance(release.id)
    kind = type(release.format)
    described = [
        *(stage.checks(kind) for stage in layout_of(kind).stages),
        gates.CHECKS,
        published.checks(kind),
    ]
    history = ledger.store.history() + ledger.store.trials.history()
    found: dict[str, Any] = {
        "published_at": max(entry.at for entry in history if entry.release == release.id),
        "checks": msgspec.convert(provenance.checks if provenance else [], list[CheckResult]),
        "claims": {name: claim for checks in described for name, claim in checks.items()},
    }
    try:
        found["comparisons"] = list(listening.comparisons(ledger, speech_cache(dataset), release, kept))
    except SpeechAssetsError as error:  # the rest of the page needs no weights
        found["undecoded"] = str(error)
    return found


def _share(part: int, whole: int) -> str:
    """It says none or all only when that is so."""
    share = part / max(whole, 1)
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"
