"""`init` and `ui`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from speech_assets.cli.common import complain, open_project


def init(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the project goes.")] = Path(),
    corpus: Annotated[Path | None, typer.Argument(help="A corpus to write the recipe for.")] = None,
    corpus_option: Annotated[Path | None, typer.Option("--corpus", help="The same, as an option.")] = None,
    preset: Annotated[
        str | None, typer.Option(help="The dataset to make of it, if not the usual one.")
    ] = None,
    weights: Annotated[str | None, typer.Option(help="A Hub id, a checkpoint, or `untrained`.")] = None,
    tokenizer: Annotated[str | None, typer.Option(help="A Hub id or a folder.")] = None,
) -> None:
    """Make a project. Given a corpus (or a DIR that is one), recognize its layout and write its recipe."""
    from speech_assets import scaffold
    from speech_assets.errors import SpeechAssetsError
    from speech_assets.formats import FORMATS

    folder = (context.obj or Path()) / folder
    if preset:
        FORMATS.load(preset)
    if corpus := corpus or corpus_option:
        datasets = scaffold.dataset_for(corpus, folder, preset)
    else:
        try:
            datasets, corpus = scaffold.dataset_for(folder, folder, preset), folder
        except SpeechAssetsError:
            datasets = {"libri": {"preset": preset or "dac_3cb", "source": scaffold.EXAMPLE_SOURCE}}
    [(name, recipe)] = datasets.items()
    for setting, value in (("weights", weights), ("tokenizer", tokenizer)):
        if value:
            recipe[setting] = str(Path(value).resolve()) if Path(value).exists() else value
    scaffold.write_project(folder, datasets)
    found = f"the {recipe['source']['kind']} corpus as `{name}`" if corpus else "an example: set its `source`"
    print(f"Wrote {folder / 'speech_assets.yaml'} with {found}.\nNext: speech-assets -C {folder} build")


def ui(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
) -> None:
    """Start the Dagster UI and its daemon on this machine. Ctrl-C stops them."""
    import signal
    import socket

    from speech_assets.errors import SpeechAssetsError
    from speech_assets.project import PROJECT_VARIABLE
    from speech_assets.scaffold import write_dagster_files

    project = open_project(context)
    for name in project.names:
        try:
            project.recipe(name)
        except SpeechAssetsError as error:  # the UI shows it too, beside the datasets that are sound
            complain(error, name)
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise SpeechAssetsError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}); choose another with --port."
        ) from None
    write_dagster_files(project.folder)
    os.chdir(project.folder)
    os.environ[PROJECT_VARIABLE] = str(project.folder)
    os.environ["DAGSTER_HOME"] = project.dagster_home
    print(f"The UI will be at http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.", flush=True)
    python = [sys.executable, "-W", "ignore:Function `dev_command`"]  # which recommends another package
    options = ["-w", "workspace.yaml", "-h", "127.0.0.1", "-p", str(port), "--log-level", "warning"]
    # A shell's background job ignores SIGINT, and Dagster would then ignore SIGTERM too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.execv(sys.executable, [*python, "-m", "dagster", "dev", *options])
