"""A project's Dagster definitions. Making them needs no torch, model, corpus or network."""

import warnings
from collections.abc import Sequence

import dagster as dg

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats import FORMATS
from speech_assets.orchestration.assets import broken_asset, dataset_assets
from speech_assets.orchestration.automation import automation
from speech_assets.orchestration.inquiry import reports, why_job
from speech_assets.orchestration.pushed import pushed_asset
from speech_assets.orchestration.refresh import DATASET_TAG, job_name
from speech_assets.orchestration.resources import Datasets
from speech_assets.project import Project
from speech_assets.stages.dataset import Dataset

JOBS = {
    "scan": "Lists the corpus, and cuts it into partitions.",
    "partition": "Takes one partition through every partitioned stage.",
    "publish": "Selects over all partitions, and publishes a release.",
}


def definitions(project: Project, held: Dataset | None = None) -> dg.Definitions:
    """Every dataset's graph, or only that of the `held` one."""
    warnings.filterwarnings("ignore", r".*partitions_def.*", dg.PreviewWarning)  # partitioned asset checks
    warnings.filterwarnings("ignore", r".*`(owners|backfill_policy|BackfillPolicy)`.*", dg.BetaWarning)
    # One process a run: the work is spread by our own workers, which keep their model between steps.
    shared = dg.Definitions(
        resources={"datasets": Datasets(project.folder, held)}, executor=dg.in_process_executor
    )
    names = [held.name] if held else project.names
    served = dg.Definitions(sensors=[reports])
    return dg.Definitions.merge(shared, served, *(_dataset(project, name) for name in names))


def _dataset(project: Project, name: str) -> dg.Definitions:
    try:
        recipe = project.recipe(name)
    except SpeechAssetsError as error:
        return dg.Definitions(assets=[broken_asset(name, str(error))])
    assets = dataset_assets(name, FORMATS.load(recipe.preset))
    if recipe.publish_to:
        assets.append(pushed_asset(name))
    selections: Sequence[Sequence[dg.AssetsDefinition]] = (
        assets[:1],
        [asset for asset in assets if asset.partitions_def],
        [asset for asset in assets[1:] if not asset.partitions_def],
    )
    jobs = [
        dg.define_asset_job(job_name(name, purpose), selection, description=meaning, tags={DATASET_TAG: name})
        for (purpose, meaning), selection in zip(JOBS.items(), selections, strict=True)
    ]
    return dg.Definitions.merge(
        dg.Definitions(assets=assets, jobs=[*jobs, why_job(name)]), automation(name, recipe)
    )
