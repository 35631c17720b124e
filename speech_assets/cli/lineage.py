"""`why` and `drops`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speech_assets.cli.common import AsJson, DatasetName, console, open_project, print_json
from speech_assets.reasons import REASONS
from speech_assets.wording import duration, terminal_text

if TYPE_CHECKING:
    from speech_assets.lineage.ledger import Ledger

MOST_LISTED = 20
WIDEST_LABEL = 24

LedgerId = Annotated[
    str | None,
    typer.Option("--release", help="A release's id, or `attempt` for a build that a gate stopped."),
]
Filter = Annotated[list[str] | None, typer.Option(help="Only these. It can be given several times.")]


@contextmanager
def reading_ledger(context: typer.Context, dataset: str, release: str | None) -> Iterator["Ledger"]:
    from speech_assets.lineage.ledger import ATTEMPT, open_ledger

    with open_ledger(open_project(context).store(dataset), release) as ledger:
        if release is None and ledger.release != ATTEMPT and ledger.store.attempt.exists():
            print("A gate stopped a later build; `--release attempt` asks about that one.", file=sys.stderr)
        yield ledger


def why(
    context: typer.Context,
    dataset: DatasetName,
    sample: Annotated[
        str, typer.Argument(metavar="ID", help="An id, a file's name, or a row such as train:120.")
    ],
    release: LedgerId = None,
    history: Annotated[int | None, typer.Option(min=0, help="How many releases to look back.")] = None,
    as_json: AsJson = False,
) -> None:
    """Tell what became of a sample, and why."""
    from speech_assets.lineage.story import RELEASES_TOLD, headline, lines, story

    with reading_ledger(context, dataset, release) as ledger:
        told = story(ledger, sample, RELEASES_TOLD if history is None else history)
    if as_json:
        print_json(told)
        return
    typer.secho(terminal_text(headline(told)), bold=True, fg="red" if told["reason"] else "green")
    labelled = [(terminal_text(label), terminal_text(text)) for label, text in lines(told)]
    width, above = min(WIDEST_LABEL, max(len(label) for label, _ in labelled)), None
    for label, text in labelled:
        typer.echo(f"  {typer.style(('' if label == above else label).ljust(width), dim=True)}  {text}")
        above = label


def drops(
    context: typer.Context,
    dataset: DatasetName,
    reason: Filter = None,
    stage: Filter = None,
    speaker: Filter = None,
    partition: Filter = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write them to this .csv or .parquet file.")
    ] = None,
    release: LedgerId = None,
    as_json: AsJson = False,
) -> None:
    """Count the dropped samples by reason, list them, or export them."""
    from speech_assets.lineage.drops import dropped, export

    filters = {"reason": reason, "stage": stage, "speaker": speaker, "partition": partition}
    with reading_ledger(context, dataset, release) as ledger:
        condition = dropped(ledger, filters)
        if output:
            rows = export(ledger, condition, output)
            print(f"Wrote {rows:,} drops to {output}.", file=sys.stderr if as_json else sys.stdout)
        if as_json:
            for account in ledger.accounts(condition):
                print_json(account)
        elif not output:
            _summarize(ledger, condition, listing=any(filters.values()))


def _summarize(ledger: "Ledger", condition: str, listing: bool) -> None:
    from rich import box
    from rich.table import Column, Table

    from speech_assets.lineage.drops import tally

    out, counts = console(), tally(ledger, condition)
    total = sum(count.samples for count in counts)
    [(inputs,)] = ledger.db.execute(f"SELECT count(*) FROM {ledger.table}").fetchall()
    verb = "match" if listing else "were dropped"
    out.print(f"{ledger.store.name}, {ledger.title}: {total:,} of {inputs:,} inputs {verb}", style="bold")
    if not counts:
        return
    figures = (Column(name, justify="right", no_wrap=True) for name in ("Samples", "Audio"))
    table = Table(
        Column("Reason", no_wrap=True), Column("Stage", no_wrap=True), *figures, "", box=box.SIMPLE_HEAD
    )
    for reason, stage, samples, hours in counts:
        table.add_row(
            reason, stage, f"{samples:,}", duration(hours) if hours else "", REASONS.get(reason, "")
        )
    out.print(table)
    if not listing:
        out.print(f"`--reason {counts[0].reason}` lists samples, and `why` tells of one.", style="dim")
        return
    for account in ledger.accounts(condition, MOST_LISTED):
        print(terminal_text(f"  {account['id']}  {account['detail']}"))
    if total > MOST_LISTED:
        out.print(f"  and {total - MOST_LISTED:,} more: `--json` and `--output` give them all.", style="dim")
