"""Fills each bucket, over the whole corpus: the candidates with the lowest draws, up to the cap.

It works on the tables that `selected.py` describes, and adds these:

- `links`: for each candidate that needs a reference, the clip that serves, or null.
- `winners`: each bucket's samples, with their `rank` in it.
- `digests`: a hash of the latents of each sample from a tar that has been inspected and found good.
"""

import itertools
from collections.abc import Iterator

import duckdb
import pyarrow as pa

from speech_assets.sample import Drop
from speech_assets.stages.buckets import tars
from speech_assets.stages.buckets.scored import output_of
from speech_assets.stages.dataset import Dataset

LATENTS_A_TASK = 256
BATCH_ROWS = 16_384
BAND = "floor(8 * log2(draw::DOUBLE + 1))::SMALLINT"
"""Draws are counted in about 500 bands, each 9% wider than the last, so that only a shortlist is sorted."""
INSPECTED = pa.schema(
    [
        *((name, pa.int32()) for name in ("part", "position")),
        *((name, pa.string()) for name in ("digest", "ref_digest", "reason", "detail")),
        *((name, pa.float64()) for name in ("value", "limit")),
    ]
)


def choose(dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
    """Chooses, inspects what was chosen, and chooses again without the bad, until none is found.

    Every round depends on the corpus alone. Later rounds look further past the cap, so that a corpus
    with many bad latents takes few of them.
    """
    cap = output_of(dataset).recipe.bucket_cap or 1 << 60
    _prepare(dataset, db)
    [(any_needy,)] = db.execute("SELECT EXISTS (FROM needy)").fetchall()
    for attempt in itertools.count():
        if any_needy:
            _link(db)
        _rank(db, cap + (4**attempt if attempt > 1 else 0))
        if not _inspect(dataset, db):
            break
    db.execute(f"DELETE FROM winners WHERE rank >= {cap}")
    _drop_the_rest(dataset, db)


def _prepare(dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
    # A corpus with nothing to train on has nothing to hold out from, unless the recipe says that it has.
    [(apart,)] = db.execute("SELECT EXISTS (FROM candidates WHERE split = 'train')").fetchall()
    db.execute(f"""
        CREATE MACRO tree(split) AS {"split" if apart or dataset.recipe.splits else "'train'"};
        CREATE TABLE digests (part INTEGER, position INTEGER, digest TEXT, ref_digest TEXT);
        CREATE TABLE links (part INTEGER, position INTEGER, ref_part INTEGER, ref_position INTEGER);
        CREATE TABLE needy AS
            SELECT part, position FROM candidates WHERE ref_size IS NULL
            UNION
            SELECT sample.part, sample.position
            FROM (SELECT part, position, split, ref_id FROM candidates WHERE ref_id IS NOT NULL) AS sample
            JOIN (
                SELECT id, split, coalesce(inputs.reason, verdicts.reason, '') AS reason
                FROM inputs LEFT JOIN verdicts USING (part, position)
            ) AS named ON named.id = sample.ref_id
            WHERE named.reason IN ('excluded', 'duplicate')
                OR (named.split <> sample.split AND named.reason <> 'repeated_id');
    """)


def _link(db: duckdb.DuckDBPyConnection) -> None:
    """A speaker's distinct clips stand in a ring by their draws, and each takes the next as its reference."""
    db.execute("""
        CREATE OR REPLACE TABLE links AS
        WITH clips AS NOT MATERIALIZED (
            SELECT part, position, id, source, split, speaker, draw, coalesce(audio_hash, id) AS sound
            FROM candidates
        ),
        asking AS (FROM clips SEMI JOIN needy USING (part, position)),
        sounds AS (
            FROM clips SEMI JOIN asking USING (source, split, speaker)
            QUALIFY row_number() OVER (PARTITION BY source, split, speaker, sound ORDER BY draw, id) = 1
        ),
        ring AS (
            SELECT source, split, speaker, sound,
                coalesce(lead(part) OVER speech, first(part) OVER speech) AS ref_part,
                coalesce(lead(position) OVER speech, first(position) OVER speech) AS ref_position,
                coalesce(lead(sound) OVER speech, first(sound) OVER speech) AS ref_sound
            FROM sounds WINDOW speech AS (PARTITION BY source, split, speaker ORDER BY draw, id)
        )
        SELECT part, position, ref_part, ref_position
        FROM asking LEFT JOIN (FROM ring WHERE ref_sound <> sound) USING (source, split, speaker, sound)
    """)


def _rank(db: duckdb.DuckDBPyConnection, depth: int) -> None:
    db.execute(f"""
        CREATE OR REPLACE VIEW entries AS
            SELECT part, position, id, tree(split) AS tree, draw, {BAND} AS band, unnest(buckets) AS bucket
            FROM candidates ANTI JOIN (FROM links WHERE ref_part IS NULL) USING (part, position);
        CREATE OR REPLACE TABLE last_bands AS
            SELECT tree, bucket, max(band) AS last_band FROM (
                FROM (SELECT tree, bucket, band, count(*) AS n FROM entries GROUP BY ALL)
                QUALIFY sum(n) OVER (PARTITION BY tree, bucket ORDER BY band) - n < {depth}
            ) GROUP BY ALL;
        CREATE OR REPLACE TABLE winners AS
            SELECT part, position, tree, bucket,
                row_number() OVER (PARTITION BY tree, bucket ORDER BY draw, id) - 1 AS rank
            FROM entries JOIN last_bands USING (tree, bucket) WHERE band <= last_band
            QUALIFY rank < {depth};
        CREATE OR REPLACE VIEW used AS
            SELECT part, position FROM winners
            UNION SELECT ref_part, ref_position FROM links SEMI JOIN winners USING (part, position);
    """)


def _inspect(dataset: Dataset, db: duckdb.DuckDBPyConnection) -> int:
    """Reads the latents in tars that are used and have not been read, and gives the number found bad."""
    db.execute("""
        CREATE OR REPLACE TABLE unread AS
        SELECT part, position, tar, "offset", size, frames, ref_offset, ref_size, ref_frames
        FROM inputs SEMI JOIN (FROM used ANTI JOIN digests USING (part, position)) USING (part, position)
        WHERE tar IS NOT NULL ORDER BY part, position
    """)
    n_bad = 0
    for start in itertools.count(0, BATCH_ROWS):
        query = f"FROM unread WHERE rowid >= {start} AND rowid < {start + BATCH_ROWS}"
        if not (samples := db.execute(query).fetchall()):
            break
        dataset.progress.note("inspecting latents")
        inspected = pa.table(list(zip(*_verdicts(dataset, samples), strict=True)), schema=INSPECTED)
        db.register("inspected", inspected)
        db.execute("""
            INSERT INTO digests SELECT part, position, digest, ref_digest FROM inspected WHERE reason IS NULL;
            INSERT INTO verdicts BY NAME
                SELECT * EXCLUDE (digest, ref_digest) FROM inspected WHERE reason IS NOT NULL;
        """)
        n_bad += len(inspected) - inspected["reason"].null_count
    return n_bad


def _verdicts(dataset: Dataset, samples: list[tuple]) -> Iterator[tuple]:
    """Rows of `INSPECTED`."""
    members = {}
    for part, position, tar, offset, size, frames, ref_offset, ref_size, ref_frames in samples:
        members[part, position] = [tars.Member(tar, offset, size, frames)]
        if ref_size is not None:
            members[part, position].append(tars.Member(tar, ref_offset, ref_size, ref_frames, "reference"))
    flat = list(itertools.chain.from_iterable(members.values()))
    step = min(LATENTS_A_TASK, -(-len(flat) // dataset.workers.cores))
    found: dict[tars.Member, str | Drop] = {}
    work = (flat[start : start + step] for start in range(0, len(flat), step))
    for _, results in dataset.workers.on_cpu(tars.inspect, work):
        found |= results
    for place, own in members.items():
        latent, reference, *_ = *(found[member] for member in own), None
        if drop := next((one for one in (latent, reference) if isinstance(one, Drop)), None):
            yield *place, None, None, drop.reason, drop.detail, drop.value, drop.limit
        else:
            yield *place, latent, reference, None, None, None, None


def _drop_the_rest(dataset: Dataset, db: duckdb.DuckDBPyConnection) -> None:
    recipe = output_of(dataset).recipe
    cap = recipe.bucket_cap or 0
    db.execute(f"""
        INSERT INTO verdicts
        SELECT part, position, 'no_bucket',
            'No emotion reaches the threshold, and the sample has none of the attributes.',
            top_score, {recipe.emotion_threshold}, 'emotion_threshold'
        FROM candidates WHERE len(buckets) = 0;

        INSERT INTO verdicts BY NAME
        SELECT part, position, 'no_reference' AS reason,
            CASE WHEN speaker IS NULL THEN 'The sample names no speaker, so no reference can be found for it.'
            ELSE 'The speaker has no other usable clip in this split.' END AS detail
        FROM candidates SEMI JOIN (FROM links WHERE ref_part IS NULL) USING (part, position);

        INSERT INTO verdicts
        SELECT part, position, 'bucket_full', 'Lower draws fill all its buckets.', NULL, {cap}, 'bucket_cap'
        FROM candidates ANTI JOIN winners USING (part, position);
    """)
