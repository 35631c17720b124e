"""What the commands share: their usual arguments, and how they print."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from speech_assets.errors import explain
from speech_assets.wording import terminal_text

if TYPE_CHECKING:
    from rich.console import Console

    from speech_assets.project import Project

DatasetName = Annotated[str, typer.Argument(metavar="DATASET", help="A dataset of the recipe.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on standard output.")]
ReleaseId = Annotated[str | None, typer.Option("--release", help="A release's id, if not the latest.")]


def open_project(context: typer.Context) -> "Project":
    from speech_assets.project import Project

    return Project(context.obj)


def console(*, stderr: bool = False) -> "Console":
    """It reads no markup, so a corpus's words stay text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    import msgspec

    print(terminal_text(msgspec.json.encode(value).decode()))


def complain(error: BaseException, dataset: str | None = None) -> None:
    message = f"error: {f'{dataset}: ' if dataset else ''}{explain(error)}"
    print(*map(terminal_text, message.split("\n")), sep="\n", file=sys.stderr)
