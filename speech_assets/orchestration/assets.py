"""The one factory that makes a dataset's assets. They only coordinate: the work is in `stages`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg

from speech_assets.errors import EXPLAINED, explain, explaining
from speech_assets.formats.base import Format
from speech_assets.formats.suites import CheckResult, ChecksFailed, require
from speech_assets.orchestration import metadata
from speech_assets.orchestration.processes import note_process
from speech_assets.orchestration.resources import Datasets
from speech_assets.stages import gates, partitioned, published, selected
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.partitioned import Stage
from speech_assets.stages.room import require_room
from speech_assets.stages.scan import Scan, last_scan, scan
from speech_assets.store.files import fingerprint
from speech_assets.wording import markdown_text

ATTENDED_TAG = "speech_assets/attended"
"""On the runs of a caller that runs every stage itself."""
BACKFILL_TAG = "dagster/backfill"
SCAN_VERSION = "listing"
"""A version that changed with the corpus would make Dagster call every partition stale."""
PARTITIONS_A_RUN = 32
"""In a backfill. A run pays for a process, imports and a model, and its partitions fail together."""


class Outcome(NamedTuple):
    version: str
    metadata: Mapping[str, Any]
    checks: Sequence[CheckResult] = ()
    parts: Mapping[str, "Outcome"] = {}
    """In a run of several partitions, the outcome of each."""


Work = Callable[[dg.AssetExecutionContext, Dataset], Outcome | None]
"""An asset's body. With None, it has materialized nothing."""


def is_attended(run: dg.DagsterRun) -> bool:
    """A re-execution from the UI inherits the tag, but has no caller."""
    return ATTENDED_TAG in run.tags and run.parent_run_id is None


def partitions_of(name: str) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=name)


def dataset_assets(name: str, format_class: type[Format]) -> list[dg.AssetsDefinition]:
    stages = layout_of(format_class).stages
    scan_spec = dg.AssetSpec(
        [name, "scan"],
        description="Lists the corpus without decoding audio, and cuts it into partitions. Materialize this "
        "alone to refresh the dataset: the sensor runs what has changed.",
        kinds={"python"},
    )
    assets = [_asset(scan_spec, {}, _scan)]
    for count, stage in enumerate(stages, 1):
        spec = dg.AssetSpec(
            [name, stage.name],
            deps=[assets[-1].key],
            description=stage.description,
            kinds={"pytorch" if stage.name in ("encoded", "scored") else "python", "parquet"},
            partitions_def=partitions_of(name),
            metadata=metadata.schema(stage.columns(format_class)),
        )
        assets.append(_asset(spec, stage.checks(format_class), _partitions(stages[:count])))
    selected_spec = dg.AssetSpec(
        [name, "selected"],
        deps=[assets[-1].key],
        description="The ledger: one row an input, kept or dropped, after the decisions that need the whole "
        "corpus, such as repeated ids, duplicates and splits.",
        kinds={"duckdb", "parquet"},
        metadata=metadata.schema(metadata.LEDGER_COLUMNS),
    )
    published_spec = dg.AssetSpec(
        [name, "published"],
        deps=[selected_spec.key],
        description=f"{format_class.title}: an immutable, checked release with its card.",
        kinds={"huggingface", format_class.suffix.lstrip(".")},
        metadata=metadata.schema(format_class.columns, ledger=False),
    )
    assets.append(_asset(selected_spec, gates.CHECKS, _select))
    assets.append(_asset(published_spec, published.checks(format_class), _publish))
    return assets


def broken_asset(name: str, mistake: str) -> dg.AssetsDefinition:
    """Stands for a dataset whose recipe cannot be read, so that the others are still shown."""

    @dg.asset(key=[name, "recipe_error"], group_name=name, description=markdown_text(mistake))
    def broken() -> None:
        raise dg.Failure(f"{mistake} Mend it, and reload the definitions.")

    return broken


def _asset(spec: dg.AssetSpec, checks: Mapping[str, str], work: Work) -> dg.AssetsDefinition:
    name = spec.key.path[0]

    @dg.multi_asset(
        name=spec.key.to_python_identifier(),
        specs=[spec.replace_attributes(group_name=name, skippable=True)],
        check_specs=[
            dg.AssetCheckSpec(check, asset=spec.key, description=meaning, partitions_def=spec.partitions_def)
            for check, meaning in checks.items()
        ],
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.multi_run(PARTITIONS_A_RUN) if spec.partitions_def else None,
    )
    def asset(
        context: dg.AssetExecutionContext, datasets: dg.ResourceParam[Datasets]
    ) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult | dg.AssetCheckEvaluation]:
        if not is_attended(context.run):
            note_process(context.instance, context.run.run_id)
        # A blocking check does not stop a backfill's later runs, so a failed one raises instead.
        try:
            with explaining():
                outcome = work(context, datasets.open(name))
        except EXPLAINED as error:
            yield from _check_results(
                context, spec.key, error.results if isinstance(error, ChecksFailed) else ()
            )
            raise dg.Failure(explain(error), allow_retries=False) from None
        except (dg.DagsterExecutionInterruptedError, KeyboardInterrupt):
            if datasets.held:  # its caller was stopped, which Dagster would record as a failure
                context.instance.report_run_canceling(context.run)
            raise
        if outcome is None:
            return
        if spec.key in context.selected_asset_keys:
            for partition, part in outcome.parts.items():
                context.add_asset_metadata(part.metadata, partition_key=partition)
            version = dg.DataVersion(outcome.version)
            yield dg.MaterializeResult(asset_key=spec.key, metadata=outcome.metadata, data_version=version)
        yield from _check_results(context, spec.key, outcome.checks)
        for partition, part in outcome.parts.items():  # a result cannot name its partition
            for result in _check_results(context, spec.key, part.checks):
                yield dg.AssetCheckEvaluation(
                    spec.key,
                    str(result.check_name),
                    result.passed,
                    result.metadata,
                    severity=result.severity,
                    partition=partition,
                )

    return asset


def _check_results(
    context: dg.AssetExecutionContext, key: dg.AssetKey, results: Sequence[CheckResult]
) -> Iterator[dg.AssetCheckResult]:
    for result in results:
        if dg.AssetCheckKey(key, result.name) in context.selected_asset_check_keys:
            yield dg.AssetCheckResult(
                asset_key=key,
                check_name=result.name,
                passed=result.passed,
                severity=dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN,
                metadata=metadata.of_check(result),
            )


def _scan(context: dg.AssetExecutionContext, dataset: Dataset) -> Outcome:
    found = scan(dataset, attended=is_attended(context.run))
    keys = [partition.key for partition in found.partitions]
    registered = set(context.instance.get_dynamic_partitions(dataset.name))
    # A backfill fails if its partitions vanish, so those that are gone wait for the refresh that follows.
    for gone in registered.difference(keys) if found.attended else ():
        context.instance.delete_dynamic_partition(dataset.name, gone)
    context.instance.add_dynamic_partitions(dataset.name, [key for key in keys if key not in registered])
    # This also finds the weights and the tokenizer, so that their absence fails one run and not hundreds.
    pending = selected.pending(dataset, found)
    require_room(dataset, pending)
    return Outcome(SCAN_VERSION, metadata.of_scan(found, len(pending)))


def _partitions(stages: Sequence[Stage]) -> Work:
    def work(context: dg.AssetExecutionContext, dataset: Dataset) -> Outcome | None:
        found = last_scan(dataset.store)
        keyed = context.has_partition_key or context.has_partition_key_range
        outcomes = (
            {key: _partition(dataset, stages, found, key) for key in context.partition_keys} if keyed else {}
        )
        if len(outcomes) <= 1:
            return next(iter(outcomes.values()), None)
        return Outcome(fingerprint([outcome.version for outcome in outcomes.values()]), {}, parts=outcomes)

    return work


def _partition(dataset: Dataset, stages: Sequence[Stage], found: Scan | None, key: str) -> Outcome:
    if found is None or (partition := found.partition(key)) is None:
        return Outcome(
            "gone", {"note": "The scan has no such partition. A refresh follows, and runs those that it has."}
        )
    clips, audio_s = dataset.progress.clips, dataset.progress.audio_s
    try:
        output = partitioned.materialize(dataset, stages, partition)
    except Exception:
        selected.note_failure(dataset, found, partition)
        raise
    encoded = dataset.progress.clips - clips, dataset.progress.audio_s - audio_s
    return Outcome(output.fingerprint, metadata.of_output(dataset, output, *encoded), output.checks)


def _finished_scan(context: dg.AssetExecutionContext, dataset: Dataset) -> Scan | None:
    """The last scan, if every partition is up to date with it."""
    found = last_scan(dataset.store)
    if found is None:
        raise dg.Failure(f"The corpus has not been scanned yet; materialize {dataset.name}/scan.")
    waiting = selected.pending(dataset, found)
    if failed := [partition.key for partition in waiting if selected.has_failed(dataset, found, partition)]:
        raise dg.Failure(
            f"{len(failed):,} partitions failed, such as {failed[0]}; a refresh tries them again."
        )
    if waiting and BACKFILL_TAG in context.run.tags:
        # A backfill cannot take on the partitions that its own scan found, and fails if this is skipped.
        for partition in waiting:
            context.log.info(f"The backfill did not cover partition {partition.key}, which is run here.")
            _partition(dataset, layout_of(dataset.format_class).stages, found, partition.key)
    elif waiting:
        context.log.info(
            f"{len(waiting):,} of {len(found.partitions):,} partitions are pending; this comes after them."
        )
        return None
    return found


def _select(context: dg.AssetExecutionContext, dataset: Dataset) -> Outcome | None:
    if (found := _finished_scan(context, dataset)) is None:
        return None
    selection = selected.select(dataset, found)
    caught_up = {metadata.ENCODED_NOW: dataset.progress.clips} if BACKFILL_TAG in context.run.tags else {}
    results = gates.check_gates(dataset, found, selection)
    require(results)
    return Outcome(selection.fingerprint, metadata.of_selection(dataset, selection) | caught_up, results)


def _publish(context: dg.AssetExecutionContext, dataset: Dataset) -> Outcome | None:
    if (found := _finished_scan(context, dataset)) is None:
        return None
    publication = published.publish(dataset, found)
    manifest = publication.manifest
    return Outcome(manifest.id, metadata.of_release(dataset, manifest), publication.checks)
