"""Whole commands on a synthetic ledger of ten million rows: `why` beside importing DuckDB, and the rest."""

import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks.projects import Ran, cli, timed
from benchmarks.results import Options, Result
from speech_assets.project import RECIPE_FILE, Project
from speech_assets.rows import SCHEMA
from speech_assets.stages.selected import copy_to_parquet
from speech_assets.store import files, sql
from speech_assets.store.datasets import FORMAT_VERSION, Manifest, ReleaseFile

ROWS = 10_000_000
SHARD_INPUTS = 512
REPEATS = 5
COLUMNS = {
    "id": "printf('%05d-%06d-%04d', n // 2000, n // 50, n % 50)",
    "speaker": "id[:5]",
    "origin": "printf('train/%s/%s.trans.txt:%d', speaker, id[:12], n % 50 + 1)",
    "text": "'SYNTHETIC SAMPLE ' || upper(md5(id))",
    "split": "'train'",
    "own_split": "true",
    "audio": """'{"blob":{"path":"/corpus/train/' || speaker || '/' || id || '.flac"}}'""",
    "audio_hash": "md5(n::TEXT)",
    "sample_rate": "16000",
    "duration_s": "2 + hash(n) % 15000 / 1000",
    "source_duration_s": "duration_s",
    "n_tokens": "(duration_s * 258)::BIGINT",
    "reason": "if(n % {every} = {every} - 1, 'too_many_tokens', NULL)",
    "stage": "if(reason IS NULL, NULL, 'raw_audio')",
    "detail": "if(reason IS NULL, NULL, printf('The row would have %d tokens.', n_tokens))",
    "partition": f"'part-' || n // {SHARD_INPUTS}",
    "file": "if(reason IS NULL, 'data/train-' || md5(partition)[:12] || '.parquet', NULL)",
    "row": f"if(reason IS NULL, n % {SHARD_INPUTS} - n % {SHARD_INPUTS} // {{every}}, NULL)",
    "notes": "NULL::TEXT",
}


def synthetic_project(folder: Path, rows: int, every: int = 16) -> None:
    """A project whose dataset `speech` has a ledger, and no shards. One input in `every` is dropped."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RECIPE_FILE).write_text(
        "datasets: {speech: {preset: dac_3cb, source: {kind: librispeech, path: corpus}}}\n"
    )
    store, ledger = Project(folder).store("speech"), folder / "ledger.parquet"
    kinds = {"string": "TEXT", "int64": "BIGINT", "double": "DOUBLE"}
    unset = {f.name: f"NULL::{kinds[str(f.type)]}" for f in SCHEMA if f.name not in (*COLUMNS, "entry")}
    listed = ", ".join(f'{value} AS "{name}"' for name, value in (COLUMNS | unset).items())
    with sql.database(folder) as db:
        copy_to_parquet(db, f"SELECT {listed.replace('{every}', str(every))} FROM range({rows}) t(n)", ledger)
        counts = db.execute(
            f"SELECT file, count(*) FROM {sql.parquet(ledger)} WHERE file IS NOT NULL GROUP BY 1 ORDER BY 1"
        ).fetchall()
    shards = {name: ReleaseFile("0" * 64, 0, "train", count) for name, count in counts}
    kept = sum(count for _, count in counts)
    dropped = {"too_many_tokens": rows - kept}
    manifest = Manifest(FORMAT_VERSION, {}, {"codec": "untrained"}, "", {}, rows, kept, dropped, 0, shards)
    store.assemble(manifest, {})
    files.move(ledger, store.ledger_path(manifest.id))
    store.promote(manifest.id)


def _id(n: int) -> str:
    return f"{n // 2000:05}-{n // 50:06}-{n % 50:04}"


def seconds(command: list[str], expected: str) -> float:
    """The least of several runs, each of which must give the right answer."""
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        times.append(time.perf_counter() - started)
        if expected not in ended.stdout + ended.stderr:
            raise RuntimeError(f"{command[-1]} was answered with {ended.stdout}{ended.stderr}")
    return min(times)


def run(options: Options) -> Iterable[Result]:
    rows = max(1000, round(ROWS * options.scale))
    synthetic_project(options.scratch, rows)
    n = rows * 2 // 3
    sample = _id(n)
    why = [str(Path(sys.executable).with_name("speech-assets")), "-C", str(options.scratch), "why", "speech"]
    questions = {
        "an id": (sample, f"{sample} was"),
        "a file's name": (f"{sample}.flac", f"{sample} was"),
        "a row of a split": (f"train:{n}", "was kept"),
        "a mistyped id": (f"{sample}x", f"did you mean `{sample}`"),
        "a name like no other": ("nothing", "has no input `nothing`."),
    }
    for kind, (name, expected) in questions.items():
        ours, theirs = seconds([*why, name], expected), seconds([sys.executable, "-c", "import duckdb"], "")
        yield Result(f"why of {kind}, {rows:,} rows", ours, "s", "importing DuckDB", theirs, "within")


def commands(options: Options) -> Iterator[Result]:
    """At a tenth of the size too, to show how each grows."""
    for rows in (max(1000, round(size * options.scale)) for size in (ROWS // 10, ROWS)):
        for name, ran in _commands(options.scratch / str(rows), rows):
            yield Result(f"{name}, {rows:,} rows", ran.seconds, "s", peak_bytes=ran.peak_bytes)


def _commands(project: Path, rows: int) -> Iterator[tuple[str, Ran]]:
    for every in (16, 17):  # two releases, between which a ninth of the inputs change
        synthetic_project(project, rows, every)
    for name, (command, *arguments) in {
        "drops": ("drops",),
        "drops of a speaker": ("drops", "--speaker", "00000"),
        "drops to CSV": ("drops", "--output", project / "drops.csv"),
        "diff": ("diff",),
    }.items():
        yield name, cli(project, command, "speech", *arguments)
    for name, program in {
        "why()": f"speech_assets.why('speech', '{_id(rows // 2)}', project=project)",
        "drops()": "speech_assets.drops('speech', project=project)",
    }.items():
        script = f"import sys, speech_assets; project = sys.argv[1]; {program}"
        yield f"Python: {name}", timed(sys.executable, "-c", script, project)
    store = Project(project).store("speech")
    files.link(store.ledger_path(store.find()), store.attempt)  # a release's report would need its shards
    yield "report", cli(project, "report", "speech", "--release", "attempt", "--no-open")
    yield "gc", cli(project, "gc", "speech", "--yes")
