"""`scored`: gives each sample its scores and caption: the table's, else its source's, else the scorer's."""

import dataclasses
import itertools
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from speech_assets.audio.resample import resample
from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.base import Format
from speech_assets.formats.dacvae_buckets import DacVaeBuckets
from speech_assets.rows import SCHEMA, Row, from_table, read_tables, to_table, write_tables
from speech_assets.sample import Drop, Rejected
from speech_assets.scoring.scorer import CLIPS_PER_CALL, SAMPLE_RATE, Scorer
from speech_assets.sources import scores
from speech_assets.stages import tasks
from speech_assets.stages.clips import SpeechLost, cached, speech_cache, to_clips
from speech_assets.stages.dataset import DECODING_VERSION, Dataset
from speech_assets.stages.partitioned import Stage
from speech_assets.store import files, sql
from speech_assets.store.cache import Cache
from speech_assets.store.work import Stored

NAME = "scored"
NO_SCORES = Drop("missing_scores", f"The sample has no `{scores.FIELD}`.", setting="scores")
TABLE = pa.schema((name, pa.binary() if name == "scores" else pa.string()) for name in scores.Scored._fields)
TABLE_ROWS = 8192
SCORER_BYTES = 3 << 30
"""What a worker needs to score, which may allow fewer of them than of the codec's."""

Said = tuple[bytes | None, str | None]
"""A sample's scores and caption."""


def output_of(dataset: Dataset) -> DacVaeBuckets:
    return cast(DacVaeBuckets, dataset.format)


def with_rows(table: pa.Table, rows: Sequence[Row]) -> pa.Table:
    """The table with these rows in place of its own. Its other columns stay."""
    changed = to_table(rows)
    return pa.table([(changed if n in SCHEMA.names else table)[n] for n in table.column_names], table.schema)


class Scored(Stage):
    name = NAME
    description = "One row an input, with the 59 scores and the caption of each sample that is still kept."

    def settings(self, dataset: Dataset) -> Any:
        return _table_checksum(dataset), scorer_identity(dataset)

    def is_idle(self, dataset: Dataset) -> bool:
        return dataset.pre_encoded and output_of(dataset).recipe.scores is None

    def columns(self, format_class: type[Format]) -> Mapping[str, str]:
        return {"scores": "59 little-endian float64, NaN where absent.", "caption": "How the speech sounds."}

    def run(self, dataset: Dataset, upstream: Path) -> Iterator[pa.Table]:
        listed, scorer = _ScoreTable(dataset), output_of(dataset).scorer
        for table in read_tables(upstream):
            rows = from_table(table)
            said: list[Said] = list(
                zip(table["scores"].to_pylist(), table["caption"].to_pylist(), strict=True)
            )
            records = listed.find([row.id for row in rows if row.kept])
            for number, row in enumerate(rows):
                try:
                    said[number] = _given(row, said[number], records.get(row.id, []))
                except Rejected as rejected:
                    if row.kept:
                        row.drop(NAME, rejected.drop)
            unscored = {n: row for n, row in enumerate(rows) if row.kept and said[n][0] is None}
            try:
                heard = (
                    _listen(dataset, scorer, [r for r in unscored.values() if r.audio_hash]) if scorer else {}
                )
            except SpeechLost:
                raise dataset.work.discard(Stored(upstream.name, 0), "names speech that is lost") from None
            for number, row in unscored.items():
                if row.clip_key in heard:
                    values, caption = msgspec.msgpack.decode(heard[row.clip_key])
                    said[number] = values, said[number][1] or caption
                else:
                    row.drop(NAME, listed.absence())
            table = with_rows(table, rows)
            for position, name in enumerate(("scores", "caption")):
                column = pa.array([one[position] for one in said], table[name].type)
                table = table.set_column(table.column_names.index(name), name, column)
            yield table


def _given(row: Row, in_tar: Said, records: Sequence[scores.Scored]) -> Said:
    """What the table or else the source says. A source's scores leave the row's other columns."""
    extras = row.extras()
    own, caption = extras.pop(scores.FIELD, None), extras.get("caption")
    if own is not None:
        row.extra = msgspec.json.encode(extras).decode() if extras else None
    for record in records:
        if record.problem:
            raise Rejected(Drop("bad_row", f"Its scores at {record.origin} are unfit. {record.problem}"))
        if (record.scores, record.caption) != (records[0].scores, records[0].caption):
            raise Rejected(
                Drop("bad_row", f"{records[0].origin} and {record.origin} give it different scores.")
            )
    listed = records[0] if records else scores.Scored(None, "")
    caption = listed.caption or in_tar[1] or (caption if isinstance(caption, str) else None)
    return listed.scores or in_tar[0] or scores.pack(own), caption


def _table_checksum(dataset: Dataset) -> str | None:
    path = output_of(dataset).recipe.scores
    if path and (checksum := dataset.index.checksum(files.location(path))):
        return checksum
    if path:
        raise SpeechAssetsError(f"The scores table {path} does not exist.")
    return None


class _ScoreTable:
    """The recipe's table, parsed once for all partitions and sorted by id."""

    def __init__(self, dataset: Dataset) -> None:
        self.source, self.path, self.unreadable = output_of(dataset).recipe.scores, None, ""
        if self.source is None:
            return
        work, key = dataset.work, files.fingerprint(Scored.version, self.source, _table_checksum(dataset))
        found = work.receipt("score_table", key, tuple[Stored, str])
        if found is None or dataset.index.checksum(work.path(found[0])) != found[0].sha256:
            dataset.progress.note("reading scores")
            found = work.add(self._convert), self.unreadable
            work.record("score_table", key, found)
        self.path, self.unreadable = work.path(found[0]), found[1]

    def _convert(self, path: Path) -> None:
        records = scores.read_scores(self.source or "")
        batches = iter(lambda: list(itertools.islice(records, TABLE_ROWS)), [])
        with tempfile.TemporaryDirectory(prefix="speech-assets-") as scratch, sql.database(path) as db:
            unsorted = Path(scratch, "scores.parquet")
            write_tables(
                unsorted, (pa.table(list(zip(*batch, strict=True)), schema=TABLE) for batch in batches)
            )
            table = sql.parquet(unsorted)
            for origin, problem in db.execute(
                f"SELECT origin, problem FROM {table} WHERE id IS NULL LIMIT 1"
            ).fetchall():
                self.unreadable = f" A row that cannot be read is at {origin}: {problem}"
            db.execute(f"""
                COPY (FROM {table} WHERE id IS NOT NULL ORDER BY id, file_row_number) TO {sql.quote(path)}
                (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {TABLE_ROWS})
            """)

    def find(self, ids: Sequence[str]) -> dict[str, list[scores.Scored]]:
        found = defaultdict(list)
        if self.path and ids:
            wanted = [("id", ">=", min(ids)), ("id", "<=", max(ids)), ("id", "in", ids)]
            with self.path.open("rb") as file:
                for record in pq.read_table(file, filters=wanted).to_pylist():
                    found[record["id"]].append(scores.Scored(**record))
        return found

    def absence(self) -> Drop:
        detail = f"The scores table has no scores for this id.{self.unreadable}"
        return Drop("missing_scores", detail, setting="scores") if self.source else NO_SCORES


def scorer_identity(dataset: Dataset) -> Any:
    """What decides the scorer's answers. Its models are fetched if need be."""
    output = output_of(dataset)
    try:
        return output.scorer and (DECODING_VERSION, output.scorer.identity())
    except SpeechAssetsError as error:
        if output.recipe.scorer:
            raise
        raise SpeechAssetsError(
            f"The corpus has no `{scores.FIELD}`, and the published scorer cannot be had. Name a table of "
            f"scores with `scores`, or local models with `scorer`. {error}"
        ) from None


def score_cache(dataset: Dataset) -> Cache:
    return dataset.cache("scores", scorer_identity(dataset))


def _listen(dataset: Dataset, scorer: Scorer, rows: Sequence[Row]) -> dict[str, bytes]:
    def score(missing: dict[str, Row]) -> Iterator[tuple[str, bytes]]:
        dataset.progress.note("scoring")
        clips = to_clips(speech_cache(dataset), list(missing.values()))
        workers = dataclasses.replace(
            dataset.workers, weights_bytes=dataset.workers.weights_bytes + SCORER_BYTES
        )
        step = min(CLIPS_PER_CALL, -(-len(clips) // workers.model_workers))
        work = ((scorer, clips[start : start + step]) for start in range(0, len(clips), step))
        for (_, batch), results in workers.on_model(_score, work):
            yield from zip((clip.key for clip in batch), results, strict=True)

    return cached(score_cache(dataset), {row.clip_key: row for row in rows}, score)


def _score(task: tuple[Scorer, Sequence[tasks.Clip]], device: str) -> list[bytes]:
    scorer, clips = task
    waveforms = [resample(clip.waveform(), SAMPLE_RATE)[: 30 * SAMPLE_RATE].copy() for clip in clips]
    return [
        msgspec.msgpack.encode((scores.pack(found), caption))
        for found, caption in scorer.score(waveforms, device)
    ]
