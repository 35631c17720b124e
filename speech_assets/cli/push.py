"""`push`."""

from typing import Annotated

import typer

from speech_assets.cli.common import AsJson, DatasetName, ReleaseId, open_project, print_json
from speech_assets.errors import SpeechAssetsError


def push(
    context: typer.Context,
    dataset: DatasetName,
    target: Annotated[
        str | None,
        typer.Argument(help="A Hub repository's owner/name, a folder or a URL. The `publish_to`, if none."),
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let the Hub repository be public.")] = False,
    release_id: ReleaseId = None,
    as_json: AsJson = False,
) -> None:
    """Copy a release to the Hugging Face Hub, a folder or an object store. Only what changed is sent."""
    from pydantic import ValidationError

    from speech_assets.publishing import push as publishing
    from speech_assets.targets import Target

    project = open_project(context)
    try:
        chosen = project.recipe(dataset).publish_to if target is None else Target(url=target)
    except ValidationError as error:
        mistake = error.errors(include_input=False)[0]["msg"].removeprefix("Value error, ")
        raise SpeechAssetsError(f"TARGET: {mistake}.") from None
    if chosen is None:
        raise SpeechAssetsError(f"Name a TARGET, or give `{dataset}` a `publish_to` in {project.file}.")
    chosen = chosen.model_copy(update={"private": chosen.private and not public})
    pushed = publishing.push(project, dataset, chosen, release_id)
    if as_json:
        print_json(pushed)
        return
    access = {None: "", True: " (public)", False: " (private)"}[pushed.public]
    print(
        f"{pushed.target}{access} has release {pushed.release}: {pushed.uploaded:,} files uploaded "
        f"({pushed.uploaded_bytes / 1e6:,.1f} MB), {pushed.unchanged:,} unchanged, "
        f"{pushed.removed:,} removed."
    )
    if not chosen.private and pushed.public is False:
        print("The repository was private already and stays so; its settings on the Hub change that.")
