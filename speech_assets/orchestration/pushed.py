"""The last asset of a dataset that has a `publish_to`."""

import dagster as dg

from speech_assets.errors import EXPLAINED, explain
from speech_assets.orchestration.resources import Datasets
from speech_assets.publishing.push import push
from speech_assets.stages.dataset import Dataset


def pushed_asset(name: str) -> dg.AssetsDefinition:
    @dg.asset(
        key=[name, "pushed"],
        deps=[dg.AssetKey([name, "published"])],
        group_name=name,
        description="The latest release at the recipe's `publish_to`. Only what it lacks is sent.",
        kinds={"python"},
    )
    def pushed(datasets: dg.ResourceParam[Datasets]) -> dg.MaterializeResult:
        dataset = datasets.open(name)
        if (target := dataset.recipe.publish_to) is None:
            raise dg.Failure(f"`{name}` no longer has a `publish_to`; reload the definitions.")
        dataset.progress.note("pushing")
        try:
            found = push(dataset.project, name, target)
        except EXPLAINED as error:
            raise dg.Failure(
                f"The release is built, but was not pushed. {explain(error)}", allow_retries=False
            ) from None
        shown: dict[str, str | float] = {
            "release": found.release,
            "target": target.url,
            "files uploaded": found.uploaded,
            "megabytes uploaded": round(found.uploaded_bytes / 1e6, 2),
            "files unchanged": found.unchanged,
            "files removed": found.removed,
        }
        return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(found.release))

    return pushed


def is_pushed(instance: dg.DagsterInstance, dataset: Dataset, release: str) -> bool:
    """Whether nothing is owed to a `publish_to`."""
    if (target := dataset.recipe.publish_to) is None:
        return True
    event = instance.get_latest_materialization_event(dg.AssetKey([dataset.name, "pushed"]))
    shown = event.asset_materialization.metadata if event and event.asset_materialization else {}
    return bool(shown) and (shown["release"].value, shown["target"].value) == (release, target.url)
