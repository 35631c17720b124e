"""`build`."""

from typing import TYPE_CHECKING, Annotated

import typer

from speech_assets.cli.common import AsJson, complain, console, open_project, print_json
from speech_assets.errors import EXPLAINED
from speech_assets.wording import duration, terminal_text

if TYPE_CHECKING:
    from rich.table import Table

    from speech_assets.project import Project
    from speech_assets.stages.build import Built


def build(
    context: typer.Context,
    datasets: Annotated[
        list[str] | None, typer.Argument(metavar="[DATASET]...", help="All, if none.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Make a trial of the first inputs. It never becomes the latest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Bring datasets up to date. Only what has changed is run, and nothing is encoded twice."""
    project = open_project(context)
    build_all(project, datasets or project.names, as_json, limit)


def build_all(project: "Project", names: list[str], as_json: bool, limit: int | None = None) -> None:
    """One dataset's failure does not stop the others."""
    from speech_assets.stages.dataset import Dataset

    datasets = [Dataset(project, name, limit) for name in dict.fromkeys(names)]

    from speech_assets import building
    from speech_assets.cli.progress import showing_progress

    built = {}
    for dataset in datasets:
        try:
            with showing_progress(dataset) as on_partition:
                built[dataset.name] = building.run(dataset, on_partition)
        except EXPLAINED as error:
            complain(error, dataset.name)
    if as_json:
        print_json(built)
    else:
        for dataset in datasets:
            if dataset.name in built:
                _summarize(dataset.name, built[dataset.name], dataset.format_class.loading)
    if len(built) < len(datasets):
        raise typer.Exit(1)


def outcomes(inputs: int, kept: int, kept_hours: float, dropped: dict[str, int]) -> "Table":
    from rich import box
    from rich.table import Column, Table

    from speech_assets.reasons import REASONS

    table = Table("Outcome", Column("Samples", justify="right"), "", box=box.SIMPLE_HEAD)
    table.add_row("kept", f"{kept:,}", duration(kept_hours), style="green")
    for reason, count in dropped.items():
        table.add_row(reason, f"{count:,}", REASONS.get(reason, ""))
    table.add_row("inputs", f"{inputs:,}", "", style="bold")
    return table


def _summarize(name: str, built: "Built", loading: str) -> None:
    out = console()
    state = "has the trial" if built.trial else "published" if built.changed else "is unchanged:"
    out.print(f"\n{name} {state} release {built.release} ({built.encoded:,} clips encoded now)", style="bold")
    out.print(outcomes(built.inputs, built.kept, built.hours, built.dropped))
    for warning in built.warnings:
        out.print(terminal_text(f"Warning: {warning}."), style="yellow")
    if built.rehearsal:
        out.print(
            "This is a rehearsal: the weights are untrained, so the codes mean nothing.", style="yellow"
        )
    out.print(loading.format(path=built.path), soft_wrap=True)
