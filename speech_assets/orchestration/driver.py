"""Builds a dataset in this process, as Dagster runs that the UI shows like any other."""

import contextlib
from collections.abc import Callable, Iterator

import dagster as dg

from speech_assets.errors import SpeechAssetsError, explaining
from speech_assets.orchestration import cluster, refresh
from speech_assets.orchestration.assets import ATTENDED_TAG
from speech_assets.orchestration.graph import definitions
from speech_assets.project import Project
from speech_assets.stages.build import Built, summary
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.scan import Partition, Scan, last_scan

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextlib.contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    """The instance that `dagster dev` shows in the project's folder, where `dagster.yaml`'s paths start."""
    home = project.dagster_home
    if home == str(project.folder) and not (project.folder / "dagster.yaml").is_file():
        from speech_assets.scaffold import write_dagster_files

        write_dagster_files(project.folder)
    with contextlib.chdir(project.folder), _load_instance(home) as instance:
        yield instance


def _load_instance(home: str) -> dg.DagsterInstance:
    try:
        return dg.DagsterInstance.from_config(home)
    except dg.DagsterInvalidConfigError as error:
        reasons = " ".join(mistake.message for mistake in error.errors) or str(error)
    except ModuleNotFoundError as error:  # which is SQLAlchemy's answer to a plain postgresql://
        reasons = f"{error}. A Postgres URL starts with postgresql+psycopg2://."
    except Exception as error:
        if not isinstance(missing := error.__cause__ or error.__context__, ModuleNotFoundError):
            raise
        reasons = f"{missing}. A cluster needs the `cluster` extra."
    raise SpeechAssetsError(f"{home}/dagster.yaml cannot be used: {reasons}")


def build(
    dataset: Dataset,
    on_partition: Callable[[list[Partition], int], None],
    *,
    instance: dg.DagsterInstance | None = None,
) -> Built:
    """Brings a dataset up to date. `on_partition` is told what is due and how many of those are done."""
    graph = definitions(dataset.project, dataset)
    dataset.progress.note("waiting for another build")
    opened = contextlib.nullcontext(instance) if instance else open_instance(dataset.project)
    with explaining(), refresh.attending(dataset), opened as instance:
        refresh.close_abandoned_runs(instance, dataset.name)
        before = dataset.store.latest()

        def run(purpose: str, partition_key: str | None = None) -> None:
            job = graph.resolve_job_def(refresh.job_name(dataset.name, purpose))
            try:
                job.execute_in_process(QUIET, instance, partition_key, tags={ATTENDED_TAG: dataset.name})
            except dg.Failure as failure:
                raise SpeechAssetsError(failure.description) from None
            except dg.DagsterExecutionInterruptedError:
                raise KeyboardInterrupt from None

        publication = None
        while publication is None:  # again only if a scheduled scan has found more in the meantime
            run("scan")
            due = refresh.due(instance, dataset, _scan_of(dataset))
            if cluster.is_cluster(instance):
                job = graph.resolve_job_def(refresh.job_name(dataset.name, "partition"))
                cluster.run_partitions(instance, job, dataset, due, on_partition)
            else:
                for done, partition in enumerate(due):
                    on_partition(due, done)
                    run("partition", partition.key)
            if not (publication := refresh.settled(instance, dataset, _scan_of(dataset))):
                run("publish")
                publication = refresh.settled(instance, dataset, _scan_of(dataset))
    return summary(dataset, publication, before)


def _scan_of(dataset: Dataset) -> Scan:
    if (scan := last_scan(dataset.store)) is None:
        raise SpeechAssetsError(f"{dataset.work.folder} was removed during the build.")
    return scan
