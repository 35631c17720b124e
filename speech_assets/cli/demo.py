"""`demo`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speech_assets.cli.build import build_all

if TYPE_CHECKING:
    from speech_assets.project import Project


def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the project goes.")],
) -> None:
    """Make a small project with synthetic corpora for every preset, and build it."""
    from speech_assets.demo.project import write_demo
    from speech_assets.project import Project

    folder = (context.obj or Path()) / folder
    write_demo(folder, lambda news: print(news, flush=True))
    project = Project(folder)
    build_all(project, project.names, as_json=False)

    print("\nTry next:")
    for purpose, arguments in _suggestions(project):
        print(f"  {shlex.join(['speech-assets', '-C', str(folder), *arguments])}  # {purpose}")


def _suggestions(project: "Project") -> Iterator[tuple[str, list[str]]]:
    from speech_assets.lineage.ledger import open_ledger

    for name in project.names[:1]:
        with open_ledger(project.store(name)) as ledger:
            measured = list(ledger.accounts("reason IS NOT NULL AND value IS NOT NULL", 1))
        for account in measured:
            yield "why this sample was dropped", ["why", name, account["id"]]
        yield "every drop, by reason", ["drops", name]
    yield "the graph, its checks and its history, in a browser", ["ui"]
