"""Turns each bucket's winners into the places of its tars."""

import functools
from collections.abc import Sequence
from typing import Any

import duckdb
import msgspec
import numpy as np

from speech_assets.lineage.axes import Legend
from speech_assets.rows import Row
from speech_assets.stages.buckets.bucketed import Bucketed
from speech_assets.stages.buckets.choosing import choose
from speech_assets.stages.buckets.inputs import Inputs, Latents
from speech_assets.stages.buckets.records import CLIP_COLUMNS, RECORD_COLUMNS, records
from speech_assets.stages.buckets.scored import Scored, output_of, score_cache
from speech_assets.stages.dataset import Dataset
from speech_assets.stages.encoded import encode_rows
from speech_assets.stages.layouts import Layout, Recorder
from speech_assets.store import sql
from speech_assets.store.cache import Cache
from speech_assets.store.work import Stored


class Buckets(Layout):
    """A folder for each bucket. Its samples stand in the order of their draws."""

    stages = (Inputs(), Latents(), Scored(), Bucketed())

    def settings(self, dataset: Dataset) -> Any:
        return self.legend(dataset), dataset.codec_identity

    def legend(self, dataset: Dataset) -> str:
        recipe, routing = output_of(dataset).recipe, output_of(dataset).routing
        limits = recipe.emotion_threshold, recipe.bucket_cap, recipe.samples_per_tar
        return msgspec.json.encode(Legend(routing.axes, routing.buckets, *limits)).decode()

    def caches(self, dataset: Dataset) -> list[Cache]:
        return [score_cache(dataset)] if output_of(dataset).scorer else []

    def footprint(self, dataset: Dataset, rows: Sequence[Row], times: float) -> float:
        """A sample is copied with its reference to a bucket on each axis. About half of all buckets fill."""
        output = output_of(dataset)
        latent_bytes = 4 * dataset.spec.latent_dim * float(np.mean([row.n_frames or 0 for row in rows]))
        n_samples, room = (
            times * len(rows),
            len(output.routing.buckets) * (output.recipe.bucket_cap or np.inf) / 2,
        )
        n_copies = min(n_samples * (len(output.routing.axes) - 1), room)
        return latent_bytes * (2 * n_copies + (0 if dataset.pre_encoded else n_samples))

    def place(self, dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
        choose(dataset, db)
        output = output_of(dataset)
        folders = ", ".join(sql.quote(bucket.folder) for bucket in output.routing.buckets)
        per_tar = output.recipe.samples_per_tar
        db.execute(f"""
            CREATE VIEW places AS
            SELECT part, position, tree AS split, rank % {per_tar} AS "row",
                if(tree = 'train', '', tree || '/') || ([{folders}]::TEXT[])[bucket + 1]
                    || printf('/%06d.tar', rank // {per_tar}) AS file
            FROM winners;

            INSERT INTO notes
            SELECT part, position, notes[:-2] || ',"tree":"' || tree || '","ranks":' || ranks
                || coalesce(',"reference":' || reference, '') || '}}'
            FROM (
                SELECT part, position, any_value(tree) AS tree,
                    replace(list([bucket, rank] ORDER BY bucket)::TEXT, ' ', '') AS ranks
                FROM winners GROUP BY ALL
            )
            JOIN (SELECT part, position, notes FROM inputs) USING (part, position)
            LEFT JOIN (
                SELECT links.part, links.position, to_json(id) AS reference
                FROM (FROM links SEMI JOIN winners USING (part, position)) AS links
                JOIN inputs ON inputs.part = ref_part AND inputs.position = ref_position
            ) USING (part, position);
        """)

    def describe(self, dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
        clip = ", ".join(f"{name} := {name}" for name in CLIP_COLUMNS)
        db.execute(f"""
            CREATE TABLE clips AS
            SELECT part, position, id, {", ".join(RECORD_COLUMNS)}, scored_sha256, scored_size,
                struct_pack(
                    {clip}, tar := tar, "offset" := "offset", size := size, frames := n_frames,
                    digest := coalesce(digest, concat_ws('-', audio_hash, trim_start, trim_end))
                ) AS clip,
                struct_pack(
                    duration_s := ref_seconds, tar := tar, "offset" := ref_offset, size := ref_size,
                    frames := ref_frames, digest := ref_digest
                ) AS own_reference
            FROM inputs SEMI JOIN used USING (part, position) LEFT JOIN digests USING (part, position)
        """)
        listed = db.execute("SELECT DISTINCT scored_sha256, scored_size FROM clips ORDER BY 1").fetchall()
        said = "(SELECT '' AS scored_sha256, 0 AS position, ''::BLOB AS scores, '' AS caption)"
        if listed:
            names = ", ".join(sql.quote(sha256) for sha256, _ in listed)
            said = f"""(
                SELECT [{names}][file_index::INTEGER + 1] AS scored_sha256,
                    file_row_number AS position, scores, caption
                FROM {sql.parquet(*(dataset.work.verified(Stored(*file)) for file in listed))}
            )"""
        own = ", ".join(f"{name} := NULL" for name in CLIP_COLUMNS if name != "duration_s")
        codec = sql.quote(msgspec.json.encode(dataset.codec_identity).decode())
        db.execute(f"""
            CREATE TABLE chosen AS
            SELECT *, md5(to_json([
                {codec}, id, {", ".join(f"{name}::TEXT" for name in RECORD_COLUMNS)}, hex(scores), caption,
                clip.digest, clip.duration_s::TEXT, reference.digest, reference.duration_s::TEXT
            ])) AS content
            FROM (
                SELECT sample.* EXCLUDE (own_reference, scored_sha256, scored_size), scores, caption,
                    coalesce(other.clip, struct_insert(sample.own_reference, {own})) AS reference
                FROM (FROM clips SEMI JOIN winners USING (part, position)) AS sample
                JOIN {said} AS said USING (scored_sha256, position)
                LEFT JOIN links ON links.part = sample.part AND links.position = sample.position
                LEFT JOIN clips AS other ON other.part = ref_part AND other.position = ref_position
            );
            DROP TABLE clips;
            CREATE VIEW contents AS
                SELECT * REPLACE (file || content AS content) FROM places JOIN chosen USING (part, position);
        """)

    def recorder(self, dataset: Dataset) -> Recorder:
        encode = None if dataset.pre_encoded else functools.partial(encode_rows, dataset)
        return functools.partial(records, output_of(dataset), encode)

    def writes_in_workers(self, dataset: Dataset) -> bool:
        """Latents that come from audio are in the cache, which only this process may use."""
        return dataset.pre_encoded
