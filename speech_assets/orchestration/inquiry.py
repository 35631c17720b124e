"""Lineage inside the Dagster UI: a job that answers `why`, and the sensor that keeps reports served."""

import dagster as dg
from pydantic import Field

from speech_assets.errors import EXPLAINED, explain
from speech_assets.lineage.ledger import open_ledger
from speech_assets.lineage.lookup import UnknownSample
from speech_assets.lineage.story import headline, lines, story
from speech_assets.orchestration import metadata
from speech_assets.orchestration.refresh import job_name
from speech_assets.orchestration.resources import Datasets
from speech_assets.project import Project
from speech_assets.report import server


class Question(dg.Config):
    sample: str = Field("train:0", description="An id, a file's name, or a split and a row.")
    release: str | None = Field(None, description="A release's id or `attempt`, if not the latest.")


def why_job(name: str) -> dg.JobDefinition:
    @dg.op(name=f"why_{name}")
    def answer(
        context: dg.OpExecutionContext, config: Question, datasets: dg.ResourceParam[Datasets]
    ) -> None:
        try:
            with open_ledger(Project(datasets.folder).store(name), config.release) as ledger:
                told = story(ledger, config.sample)
        except UnknownSample as error:  # which is an answer too
            context.log.warning(str(error))
            return
        except EXPLAINED as error:
            raise dg.Failure(explain(error), allow_retries=False) from None
        context.log.info(". ".join(filter(None, [headline(told), told["detail"]])))
        context.add_output_metadata(metadata.of_story(lines(told)))

    @dg.config_mapping
    def ask(config: Question) -> dg.RunConfig:
        return dg.RunConfig(ops={answer.name: config})

    @dg.job(
        name=job_name(name, "why"),
        description="Tells what became of a sample. In the Launchpad, set `sample` and launch.",
        config=ask,
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        answer()

    return job


@dg.sensor(
    description="Serves the reports that `published` assets link to, on 127.0.0.1. It starts no runs.",
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
)
def reports(datasets: dg.ResourceParam[Datasets]) -> dg.SkipReason:
    """A sensor is evaluated in the code location's process, which lives as long as the UI does."""
    try:
        port = server.port_of(Project(datasets.folder))
        server.start(datasets.folder, port)
    except EXPLAINED as error:
        return dg.SkipReason(f"Reports are not served; `report_port` chooses the port. {error}")
    return dg.SkipReason(f"Reports are served at http://127.0.0.1:{port}/DATASET/latest/.")
