"""`estimate`."""

from typing import TYPE_CHECKING

import typer

from speech_assets.cli.common import AsJson, DatasetName, console, open_project, print_json
from speech_assets.wording import duration, size

if TYPE_CHECKING:
    from rich.table import Table

    from speech_assets.estimating import Alternative


def estimate(context: typer.Context, dataset: DatasetName, as_json: AsJson = False) -> None:
    """Say what a build would keep and drop, and the time and disk that it would take here."""
    from speech_assets.cli.build import outcomes
    from speech_assets.cli.progress import showing_progress
    from speech_assets.estimating import estimate as estimating
    from speech_assets.stages.dataset import Dataset

    opened = Dataset(open_project(context), dataset)
    with showing_progress(opened):
        found = estimating(opened)
    if as_json:
        print_json(found)
        return
    out = console()
    basis = "all of them" if found.sampled == found.inputs else f"a random {found.sampled:,}"
    out.print(f"{dataset}: {found.inputs:,} inputs with {duration(found.hours)} of audio, going by {basis}")
    out.print(outcomes(found.inputs, found.kept, found.kept_hours, found.dropped))
    encoding = (
        f"{duration(found.hours_to_encode)} of audio at {found.speed:.1f}× real time"
        if found.speed
        else "nothing"
    )
    free = "" if found.free_bytes is None else f", of {size(found.free_bytes)} free"
    out.print(f"Time: about {duration(found.seconds / 3600)}, with {encoding} to encode")
    out.print(f"Disk: about {size(found.disk_bytes)}{free}")
    out.print(
        *found.notes,
        "",
        f"What would be kept with another {list(found.alternatives[0].settings)[-1]}:",
        sep="\n",
    )
    out.print(_alternatives(found.alternatives))


def _alternatives(alternatives: "list[Alternative]") -> "Table":
    """A column for each value of the last setting, and a row for each of the first, if there are two."""
    from rich import box
    from rich.table import Table

    *first, last = alternatives[0].settings
    rows: dict[tuple[str, ...], list[str]] = {}
    for one in alternatives:
        rows.setdefault(tuple(f"{one.settings[name]:g}" for name in first), []).append(duration(one.hours))
    limits = dict.fromkeys(f"{one.settings[last]:g}" for one in alternatives)
    table = Table(*first, *limits, box=box.SIMPLE_HEAD)
    for labels, cells in rows.items():
        table.add_row(*labels, *cells)
    return table
