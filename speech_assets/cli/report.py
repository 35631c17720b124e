"""`report`."""

import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from speech_assets.cli.common import DatasetName, console, open_project
from speech_assets.cli.lineage import LedgerId, reading_ledger


def report(
    context: typer.Context,
    dataset: DatasetName,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The HTML file to write.")] = None,
    release: LedgerId = None,
    kept: Annotated[int, typer.Option(min=0, max=100, help="How many kept clips to reconstruct.")] = 3,
    dropped: Annotated[int, typer.Option(min=0, max=1000, help="How many dropped clips to embed.")] = 40,
    show: Annotated[bool, typer.Option("--open/--no-open", help="Open it in a browser.")] = True,
) -> None:
    """Write a page of a release's funnel, drops, audio and checks. It works offline."""
    from speech_assets.errors import SpeechAssetsError
    from speech_assets.report.page import write_report
    from speech_assets.report.server import report_path
    from speech_assets.stages.dataset import Dataset

    project, progress = open_project(context), console(stderr=True)
    if output and output.is_dir():
        raise SpeechAssetsError(f"{output} is a folder; name a file, such as {output / 'report.html'}.")
    with reading_ledger(context, dataset, release) as ledger, progress.status("writing the report"):
        page = output or report_path(project, ledger)
        write_report(Dataset(project, dataset), ledger, page, kept=kept, dropped=dropped)
    if not output:  # a page holds the corpus's words and audio, so none is left lying about
        for older in set(page.parent.glob("*.html")) - {page}:
            older.unlink(missing_ok=True)
    print(f"Wrote {page}")
    if show and progress.is_terminal:
        webbrowser.open(page.resolve().as_uri())
