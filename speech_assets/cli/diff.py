"""`diff`."""

from typing import TYPE_CHECKING, Annotated

import typer

from speech_assets.cli.common import AsJson, DatasetName, console, print_json
from speech_assets.cli.lineage import MOST_LISTED, reading_ledger
from speech_assets.wording import terminal_text

if TYPE_CHECKING:
    from speech_assets.lineage.diff import Diff

MARKS = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow"), "dropped": ("x", None)}


def diff(
    context: typer.Context,
    dataset: DatasetName,
    before: Annotated[str | None, typer.Argument(metavar="[A]", help="The one before B, if none.")] = None,
    after: Annotated[str | None, typer.Argument(metavar="[B]", help="The latest release, if none.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every sample, however many.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the samples, settings and models that differ between two releases, each with its cause."""
    from speech_assets.lineage.diff import compare

    with reading_ledger(context, dataset, after) as ledger:
        found = compare(ledger, before)
        if as_json:
            _print_object(found)
        else:
            _summarize(found, None if everything else MOST_LISTED)


def _print_object(found: "Diff") -> None:
    """One JSON object, whose samples are printed as they are read."""
    import msgspec

    summary = {
        "before": found.before and found.before.release,
        "after": found.after.release,
        "counts": found.counts(),
        "settings": found.settings,
        "shards": found.shards,
    }
    print(terminal_text(msgspec.json.encode(summary).decode()).removesuffix("}"), end=',"samples":[\n')
    for number, change in enumerate(found.changes()):
        print("," if number else "", end="")
        print_json(change)
    print("]}")


def _summarize(found: "Diff", each: int | None) -> None:
    out, counts = console(), found.counts()
    start = found.before.title if found.before else "nothing"
    heading = f"{found.after.store.name}, from {start} to {found.after.title}: {found.figures()}"
    out.print(heading, style="bold", soft_wrap=True)
    for setting in found.settings:
        print(terminal_text(f"  {setting.name}: {setting.before} -> {setting.after}"))
    if shards := found.shards:
        print(f"  shards: {shards.unchanged:,} unchanged, {shards.written:,} new, {shards.removed:,} removed")
    changes = found.changes(each)
    if found.tallies:
        print()
    for change in changes:
        mark, colour = MARKS[change.change]
        cause = f"{change.cause}: {change.detail}" if change.detail else change.cause
        typer.echo(f"{typer.style(terminal_text(f'{mark} {change.id}'), fg=colour)}  {terminal_text(cause)}")
    if each and max(counts.values()) > each:
        out.print(f"\nThose are the first {each} of each kind; `--all` lists the rest. In all:", style="dim")
        for tally in found.tallies:
            print(f"{tally.samples:>12,} {tally.change}: {tally.cause}")
