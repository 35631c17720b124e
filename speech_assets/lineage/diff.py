"""What differs between two releases: the samples, each with its cause, and the settings and models."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from speech_assets.lineage.ledger import ATTEMPT, Ledger
from speech_assets.store.datasets import Manifest
from speech_assets.store.sql import quote

CHANGES = ("added", "removed", "changed", "dropped")
"""Kept in the second release only, in the first only, in both, and in neither."""
COMPARED = {
    "audio": "audio_hash",
    "transcript": "text",
    "image": "image_hash",
    "speaker": "speaker",
    "split": "split",
    "trim": "round(source_duration_s - duration_s, 6)",
    "columns": "extra",
    "scores": "notes ->> '$.values'",
    "buckets": "notes ->> '$.ranks[*][0]'",
    "reference": "notes ->> '$.reference'",
}
"""What can change in a kept sample, and how the ledger tells."""
OF_EVERY_ROW = ("preset", "codebooks", "precision", "weights_digest", "models.tokenizer")
"""A change in one of these rewrites every sample."""
STRETCH_ROWS = 500_000


class Setting(msgspec.Struct, frozen=True):
    name: str
    before: Any
    after: Any


class Change(msgspec.Struct, frozen=True):
    id: str
    change: str
    cause: str
    detail: str | None
    """The verdict's sentence, if the sample is or was dropped."""


class Tally(msgspec.Struct, frozen=True):
    change: str
    cause: str
    samples: int


class Shards(msgspec.Struct, frozen=True):
    unchanged: int
    written: int
    removed: int


class Diff(NamedTuple):
    """Its samples are in the table `changes` of the ledgers' database."""

    before: Ledger | None
    after: Ledger
    settings: list[Setting]
    shards: Shards | None
    tallies: list[Tally]

    def counts(self) -> dict[str, int]:
        return {kind: sum(t.samples for t in self.tallies if t.change == kind) for kind in CHANGES}

    def figures(self) -> str:
        return ", ".join(f"{count:,} {kind}" for kind, count in self.counts().items() if kind != "dropped")

    def changes(self, each: int | None = None) -> Iterator[Change]:
        """By kind and id: all of them, or the first of `each` kind."""
        for kind in CHANGES:
            query = f"FROM changes WHERE change = '{kind}' ORDER BY id"
            result = self.after.db.execute(query if each is None else f"{query} LIMIT {each}")
            while rows := result.fetchmany(2048):
                yield from (Change(*row) for row in rows)


def previous(ledger: Ledger) -> str | None:
    """The release that was the latest before this one."""
    releases = [entry.release for entry in ledger.store.history()]
    if ledger.release in releases:  # a stopped build or a trial is not, and comes after them all
        del releases[len(releases) - 1 - releases[::-1].index(ledger.release) :]
    return releases[-1] if releases else None


def compare(after: Ledger, before_release: str | None = None) -> Diff:
    """Against the release named, or else the previous one. In a first release, everything is new."""
    name = before_release or previous(after)
    before = after.other(name) if name else None
    settings, shards = [], None
    if before and ATTEMPT not in (before.release, after.release):
        old, new = (ledger.store.manifest(ledger.release) for ledger in (before, after))
        settings, shards = _settings(old, new), _shards(old, new)
    rewritten = [setting.name for setting in settings if setting.name in OF_EVERY_ROW]
    _fill_changes(before, after, [name.removeprefix("models.").removesuffix("_digest") for name in rewritten])
    tallies = after.db.execute(f"""
        SELECT change, cause, count(*) FROM changes GROUP BY change, cause
        ORDER BY list_position({list(CHANGES)}, change), 3 DESC, cause
    """).fetchall()
    return Diff(before, after, settings, shards, [Tally(*row) for row in tallies])


def _fill_changes(before: Ledger | None, after: Ledger, rewritten: list[str]) -> None:
    after.db.execute("CREATE OR REPLACE TABLE changes (id TEXT, change TEXT, cause TEXT, detail TEXT)")
    for stretch in _stretches([after, before] if before else [after]):
        after.db.execute(f"INSERT INTO changes {_changes(before, after, rewritten, stretch)}")


def _stretches(ledgers: list[Ledger]) -> Iterator[str]:
    """Conditions that part the ids. A ledger is sorted by id, so a part is read alone, and fits in memory."""
    marks = " UNION ".join(
        f"SELECT DISTINCT id FROM {ledger.table} WHERE (file_row_number + 1) % {STRETCH_ROWS} = 0"
        for ledger in ledgers
    )
    edges = [quote(name) for (name,) in ledgers[0].db.execute(f"{marks} ORDER BY id").fetchall()]
    lower, upper = [f"id >= {edge}" for edge in edges], [f"id < {edge}" for edge in edges]
    return map(" AND ".join, zip(["true", *lower], [*upper, "true"], strict=True))


def _changes(before: Ledger | None, after: Ledger, rewritten: list[str], stretch: str) -> str:
    def inputs(ledger: Ledger) -> str:
        """One row an id. Hashes stand in for long values, so that the join is narrow."""
        compared = ", ".join(f'hash({value}) AS "{word}"' for word, value in COMPARED.items())
        return f"""
            SELECT id, reason, detail, n_tokens, {compared} FROM {ledger.table} WHERE {stretch}
            QUALIFY row_number() OVER (
                PARTITION BY id ORDER BY reason IS NOT NULL, reason = 'repeated_id', file_row_number
            ) = 1
        """

    differing = [f"""if(a."{word}" != b."{word}", '{word}', NULL)""" for word in COMPARED]
    return f"""
        WITH paired AS (
            SELECT coalesce(a.id, b.id) AS id, a.id IS NULL AS new, b.id IS NULL AS gone,
                a.reason AS was, b.reason AS now, coalesce(b.detail, a.detail) AS detail,
                NOT new AND was IS NULL AS kept_before, NOT gone AND now IS NULL AS kept_after,
                coalesce(
                    nullif(concat_ws(', ', {", ".join(differing + list(map(quote, rewritten)))}), ''),
                    if(a.n_tokens IS DISTINCT FROM b.n_tokens, 'token count', NULL)
                ) AS differing
            FROM ({inputs(before) if before else f"{inputs(after)} LIMIT 0"}) AS a
            FULL JOIN ({inputs(after)}) AS b ON a.id = b.id
        )
        SELECT id,
            CASE WHEN kept_before AND kept_after THEN 'changed' WHEN kept_after THEN 'added'
                WHEN kept_before THEN 'removed' ELSE 'dropped' END AS change,
            CASE WHEN new THEN concat_ws(', ', 'new in the corpus', 'dropped as ' || now)
                WHEN gone THEN concat_ws(', ', 'gone from the corpus', 'was ' || was)
                WHEN kept_before AND kept_after THEN 'new ' || differing
                WHEN kept_after THEN 'no longer dropped as ' || was
                WHEN was IS DISTINCT FROM now THEN concat_ws(', ', 'now dropped as ' || now, 'was ' || was)
            END AS cause,
            detail
        FROM paired WHERE cause IS NOT NULL
    """


def _settings(old: Manifest, new: Manifest) -> list[Setting]:
    before, after = (
        dict(_flattened({**m.recipe, "models": m.models, "weights_digest": m.weights_digest}))
        for m in (old, new)
    )
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return [Setting(name, before.get(name), after.get(name)) for name in names]


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):  # sources
            value = value[0] if len(value) == 1 else dict(enumerate(value))
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _shards(old: Manifest, new: Manifest) -> Shards:
    same = sum(old.files.get(name) == shard for name, shard in new.shards.items())
    return Shards(same, len(new.shards) - same, len(old.shards.keys() - new.shards.keys()))
