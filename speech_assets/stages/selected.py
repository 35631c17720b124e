"""`selected`: every decision that needs the whole corpus, and the ledger that results.

It works on these DuckDB tables, where `(part, position)` names a row of a partition:

- `parts`: each partition's key and file.
- `inputs`: every row, with all the columns of the last partitioned stage.
- `candidates`: the rows that are still kept, each with its split.
- `verdicts`: the drops decided here.
- `places`: a row for each place that a sample has in a shard: `part`, `position`, `split`, `file` and
  `row`. The layout makes it.
- `contents`: `places` with the sample's `id`, whatever the layout needs to make its record, and `content`, a
  string that changes whenever that record would.
- `notes`: what else the layout has to say of a sample, as a JSON object. It wins over a column of that name
  in `inputs`.
"""

import contextlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import duckdb
import msgspec

from speech_assets.errors import SpeechAssetsError
from speech_assets.lineage.statistics import HOURS, Statistics, statistics
from speech_assets.recipe import Recipe
from speech_assets.rows import SCHEMA
from speech_assets.stages import partitioned
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.layouts import layout_of
from speech_assets.stages.partitioned import Output
from speech_assets.stages.scan import Partition, Scan
from speech_assets.store import sql
from speech_assets.store.files import fingerprint
from speech_assets.store.work import Stored

VERSION = 1
SMALL_BYTES = 16 << 20
"""Below this much input, a query's fixed costs outweigh its work, and memory is no concern."""
VERDICT = ("reason", "detail", "value", "limit", "setting")
PREFERENCE = "(CASE split WHEN 'test' THEN 0 WHEN 'validation' THEN 1 ELSE 2 END)"
"""Of two copies the held-out one is kept, so that a benchmark stays whole and train loses the leak."""


class Shard(msgspec.Struct, frozen=True):
    name: str
    split: str
    rows: int
    content: str


class Selection(msgspec.Struct, frozen=True):
    fingerprint: str
    ledger: Stored
    places: Stored
    shards: list[Shard]
    inputs: int
    """As `raw_audio` counted them, not as the ledger does: a check compares the two."""
    kept: int
    dropped: dict[str, int]
    kept_hours: float
    devices: list[str]
    elapsed_s: float
    figures: Statistics


def pending(dataset: Dataset, scan: Scan) -> list[Partition]:
    """The partitions that are not up to date with the scan and the recipe."""
    stages = layout_of(dataset.format_class).stages
    outputs = partitioned.all_outputs(dataset, stages, scan.partitions)
    return [p for p, chain in zip(scan.partitions, outputs, strict=True) if len(chain) < len(stages)]


def note_failure(dataset: Dataset, scan: Scan, partition: Partition) -> None:
    with contextlib.suppress(OSError):  # the failure may be a full disk, and is the error to report
        dataset.work.record("failed", partition.key, scan.token)


def has_failed(dataset: Dataset, scan: Scan, partition: Partition) -> bool:
    """Whether work on the partition has failed since this scan."""
    return dataset.work.receipt("failed", partition.key, str) == scan.token


def current(dataset: Dataset, scan: Scan) -> Selection | None:
    """The selection, if it and every partition are up to date."""
    stages = layout_of(dataset.format_class).stages
    outputs = partitioned.all_outputs(dataset, stages, scan.partitions)
    if any(len(chain) < len(stages) for chain in outputs):
        return None
    found = dataset.work.receipt("selected", _fingerprint(dataset, scan, outputs), Selection)
    return found if found and all(map(dataset.work.present, (found.ledger, found.places))) else None


def select(dataset: Dataset, scan: Scan) -> Selection:
    """The selection. A partition that turns out to be damaged is made again first."""
    with dataset.exclusive():
        if found := current(dataset, scan):
            return found
        dataset.progress.note("selecting")
        started, work = time.monotonic(), dataset.work
        outputs = [_intact_outputs(dataset, partition) for partition in scan.partitions]
        last = [chain[-1].file for chain in outputs]
        small = sum(file.size for file in last) < SMALL_BYTES
        with sql.database(work.folder) as db:
            db.execute(f"SET GLOBAL parquet_metadata_cache = {small}")
            _load(db, dataset, scan, last)
            _drop_copies(db, dataset)
            layout_of(dataset.format_class).place(dataset, db)
            ledger, places, shards = _write(db, dataset, scan, at_once=small)
            counts = db.execute(f"""
                SELECT reason, count(*), {HOURS}
                FROM {sql.parquet(work.path(ledger))} GROUP BY reason ORDER BY 2 DESC, 1
            """).fetchall()
            figures = statistics(db, work.path(ledger))
        kept, kept_hours = next(((n, hours) for reason, n, hours in counts if reason is None), (0, 0.0))
        found = Selection(
            _fingerprint(dataset, scan, outputs),
            ledger,
            places,
            shards,
            sum(chain[0].inputs for chain in outputs),
            kept,
            {reason: n for reason, n, _ in counts if reason},
            kept_hours,
            sorted({device for chain in outputs for output in chain for device in output.devices}),
            time.monotonic() - started,
            figures,
        )
        work.record("selected", found.fingerprint, found)
        return found


def _write(
    db: duckdb.DuckDBPyConnection, dataset: Dataset, scan: Scan, *, at_once: bool
) -> tuple[Stored, Stored, list[Shard]]:
    """The ledger, the contents of the places, and the shards that those make up."""
    work, layout = dataset.work, layout_of(dataset.format_class)
    origins, legend = work.verified(scan.origins), layout.legend(dataset)

    def write_ledger(db: duckdb.DuckDBPyConnection) -> Stored:
        return work.add(lambda path: _write_ledger(db, origins, path, legend))

    with sql.another(db) as other, ThreadPoolExecutor(1) as aside:
        ledger = aside.submit(write_ledger, other).result if at_once else partial(write_ledger, db)
        layout.describe(dataset, db)
        places = work.add(lambda path: copy_to_parquet(db, 'FROM contents ORDER BY file, "row"', path))
        shards = db.execute("""
            SELECT file, any_value(split), count(*), md5(string_agg(md5(content), '' ORDER BY "row"))
            FROM contents GROUP BY file ORDER BY file
        """).fetchall()
        return ledger(), places, [Shard(*shard) for shard in shards]


def _fingerprint(dataset: Dataset, scan: Scan, outputs: Sequence[Sequence[Output]]) -> str:
    recipe = dataset.recipe
    settings = recipe.splits and recipe.splits.public(), recipe.duplicates, recipe.seed
    partitions = [(p.key, chain[-1].file.sha256) for p, chain in zip(scan.partitions, outputs, strict=True)]
    return fingerprint(
        VERSION, settings, layout_of(dataset.format_class).settings(dataset), partitions, scan.origins
    )


def _intact_outputs(dataset: Dataset, partition: Partition) -> list[Output]:
    stages = layout_of(dataset.format_class).stages
    last = partitioned.materialize(dataset, stages, partition).file
    if not dataset.work.intact(last):
        dataset.work.discard(last, "is damaged")
        partitioned.materialize(dataset, stages, partition)
    outputs = partitioned.outputs(dataset, stages, partition)
    if len(outputs) < len(stages):
        raise SpeechAssetsError(f"The work on partition {partition.key} was removed while it was in use.")
    return outputs


def _load(db: duckdb.DuckDBPyConnection, dataset: Dataset, scan: Scan, stored: Sequence[Stored]) -> None:
    parts = ", ".join(
        f"({number}, {sql.quote(partition.key)}, '{file.sha256}', {file.size})"
        for number, (partition, file) in enumerate(zip(scan.partitions, stored, strict=True))
    )
    db.execute(f"""
        CREATE TABLE parts (part INTEGER, partition TEXT, sha256 TEXT, size BIGINT);
        INSERT INTO parts VALUES {parts};
        CREATE VIEW inputs AS
            SELECT * REPLACE (coalesce(split, {split_by_speaker(dataset.recipe)}) AS split),
                split IS NOT NULL AS own_split,
                file_index::INTEGER AS part, file_row_number::INTEGER AS position
            FROM {sql.parquet(*map(dataset.work.path, stored))};
        CREATE TABLE verdicts (
            part INTEGER, position INTEGER,
            reason TEXT, detail TEXT, value DOUBLE, "limit" DOUBLE, setting TEXT
        );
        CREATE TABLE notes (part INTEGER, position INTEGER, notes TEXT);
        CREATE VIEW candidates AS FROM inputs ANTI JOIN verdicts USING (part, position) WHERE reason IS NULL;
    """)


def split_by_speaker(recipe: Recipe) -> str:
    """SQL for the split of a sample that has none.

    It depends on the speaker's name alone, so speakers stay apart and stay put as the corpus grows. The
    two shares come from opposite ends of the hash's range, so that changing one leaves the other alone.
    """
    if recipe.splits is None:
        return "'train'"
    draw = f"('0x' || md5('{recipe.seed}:' || coalesce(speaker, id))[:12])::BIGINT / {16**12}"
    return (
        f"CASE WHEN {draw} < {recipe.splits.test} THEN 'test' "
        f"WHEN {draw} >= 1 - {recipe.splits.validation} THEN 'validation' ELSE 'train' END"
    )


def _drop_copies(db: duckdb.DuckDBPyConnection, dataset: Dataset) -> None:
    def drop_all_but_first(key: str, order: str, reason: str, detail: str, setting: str) -> None:
        db.execute(f"""
            INSERT INTO verdicts
            WITH keyed AS NOT MATERIALIZED (
                SELECT part, position, id, split, source, {key} AS key FROM candidates
            )
            SELECT part, position, '{reason}', {detail}, NULL, NULL, {setting}
            FROM keyed SEMI JOIN (SELECT key FROM keyed GROUP BY key HAVING count(*) > 1) USING (key)
            WINDOW copies AS (PARTITION BY key ORDER BY {PREFERENCE}, {order})
            QUALIFY row_number() OVER copies > 1
        """)

    winner = "'Another sample, in ' || first(split) OVER copies || ', has this id and is preferred.'"
    drop_all_but_first("id", "source, part, position", "repeated_id", winner, "NULL")
    if dataset.recipe.duplicates == "drop" and not dataset.pre_encoded:
        winner = "'The same audio is kept as ' || first(id || ' (' || split || ').') OVER copies"
        drop_all_but_first(
            "audio_hash || coalesce(image_hash, '')", "id", "duplicate", winner, "'duplicates'"
        )


def _write_ledger(db: duckdb.DuckDBPyConnection, origins: Path, path: Path, legend: str) -> None:
    """One row an input, sorted by id so that looking one up reads one row group."""
    columns = {name: f'inputs."{name}"' for name in SCHEMA.names if name != "entry"}
    columns |= {name: f'coalesce(inputs."{name}", verdicts."{name}")' for name in VERDICT}
    columns["origin"] = "coalesce(inputs.origin, origins.origin)"
    columns["stage"] = "CASE WHEN verdicts.reason IS NULL THEN inputs.stage ELSE 'selected' END"
    columns |= {
        "own_split": "inputs.own_split",
        "partition": "parts.partition",
        "file": "place.file",
        "row": 'place."row"',
        "notes": "coalesce(notes.notes, inputs.notes)"
        if "notes" in db.table("inputs").columns
        else "notes.notes",
    }
    listed = ", ".join(f'{expression} AS "{name}"' for name, expression in columns.items())
    query = f"""
        SELECT {listed} FROM inputs JOIN parts USING (part)
        LEFT JOIN verdicts USING (part, position)
        LEFT JOIN notes USING (part, position)
        LEFT JOIN (
            SELECT part, position, max(file) AS file, arg_max("row", file) AS "row" FROM places GROUP BY ALL
        ) AS place USING (part, position)
        LEFT JOIN {sql.parquet(origins)} AS origins
            ON origins.partition = parts.partition AND origins.entry = inputs.entry
        ORDER BY inputs.id, place.file IS NULL, inputs.part, inputs.position
    """
    copy_to_parquet(db, query, path, f", KV_METADATA {{legend: {sql.quote(legend)}}}" if legend else "")


def copy_to_parquet(db: duckdb.DuckDBPyConnection, query: str, path: Path, more: str = "") -> None:
    options = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, ROW_GROUP_SIZE 32768{more}"
    db.execute(f"COPY ({query}) TO {sql.quote(path)} ({options})")
