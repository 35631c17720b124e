"""The `speech-assets` command. Each command imports what it needs when it runs, so `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from speech_assets.cli import (
    audit,
    build,
    decode,
    demo,
    diff,
    estimate,
    lineage,
    projects,
    push,
    report,
    upkeep,
    worker,
)
from speech_assets.cli.common import complain
from speech_assets.errors import EXPLAINED, explaining

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    projects.init,
    demo.demo,
    projects.ui,
    build.build,
    lineage.why,
    lineage.drops,
    diff.diff,
    report.report,
    decode.decode,
    push.push,
    worker.worker,
    audit.audit,
    upkeep.verify,
    upkeep.gc,
    estimate.estimate,
):
    app.command()(command)


@app.callback()
def options(
    context: typer.Context,
    project: Annotated[
        Path | None, typer.Option("-C", "--project", help="The project's folder, if not this one.")
    ] = None,
) -> None:
    """Turns speech corpora into datasets of neural codec tokens, and accounts for every sample."""
    context.obj = project


def main() -> None:
    try:
        with explaining():
            app()
    except EXPLAINED as error:
        complain(error)
        sys.exit(1)
