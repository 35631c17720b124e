"""`worker`."""

import typer

from speech_assets.cli.common import open_project


def worker(context: typer.Context) -> None:
    """Run partitions for the cluster that dagster.yaml names, on one GPU. Start one for each GPU."""
    project = open_project(context)
    for name in project.names:
        project.recipe(name)

    from speech_assets.orchestration.worker import serve

    serve(project)
