"""A sample's whole story: what became of it in one release, and in those before."""

from collections.abc import Iterator
from typing import Any

from speech_assets.lineage.ledger import ATTEMPT, Account, Ledger
from speech_assets.lineage.lookup import UnknownSample, look_up
from speech_assets.store import sql

RELEASES_TOLD = 10
"""How far back a story goes unless more is asked for. Each release costs a look-up."""
COMPARED = {"audio_hash": "audio", "text": "transcript", "speaker": "speaker", "split": "split"}


def story(ledger: Ledger, name: str, releases: int = RELEASES_TOLD) -> Account:
    """An input's account, with its `history` and its `namesakes`: the other inputs that have its id."""
    try:
        account, *namesakes = look_up(ledger, name)
    except UnknownSample:
        if present := [event for event in history(ledger, name, releases) if event["outcome"] != "absent"]:
            release = present[-1]["release"]
            raise UnknownSample(
                f"`{name}` is not in the corpus of {ledger.title}. It was {present[-1]['outcome']} in "
                f"release {release}; ask with `--release {release}`."
            ) from None
        raise
    return {**account, "namesakes": namesakes, "history": history(ledger, account["id"], releases)}


def history(ledger: Ledger, sample: str, releases: int) -> list[dict[str, Any]]:
    """The outcome in each of the last releases whose ledger is still kept, oldest first."""
    events: list[dict[str, Any]] = []
    before = None
    for entry in ledger.store.history()[-releases:] if releases > 0 else []:
        if not (path := ledger.store.ledger_path(entry.release)).exists():
            continue
        columns = f'reason, file, "row", {", ".join(COMPARED)}'
        query = f"SELECT {columns} FROM {sql.parquet(path)} WHERE id = {sql.quote(sample)} LIMIT 1"
        row = next(iter(sql.records(ledger.db, query)), None)
        events.append(
            {
                "release": entry.release,
                "at": entry.at.isoformat(),
                "outcome": "absent" if row is None else "dropped" if row["reason"] else "kept",
                **{name: row and row[name] for name in ("reason", "file", "row")},
                "changed": _changes(before, row) if before and row else [],
            }
        )
        before = row
    return events


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """What was dropped early was not measured, which is no change."""
    return [word for name, word in COMPARED.items() if old[name] and new[name] and old[name] != new[name]]


def headline(account: Account) -> str:
    if account["reason"]:
        return f"{account['id']} was dropped at {account['stage']}: {account['reason']}"
    if account["release"] == ATTEMPT:
        return f"{account['id']} would have been kept, but a gate stopped the build"
    return f"{account['id']} was kept"


def lines(told: Account) -> list[tuple[str, str]]:
    """A story as labelled lines, from the verdict through the stages to the history."""
    return [(label, str(text)) for label, text in _lines(told) if text not in (None, "")]


def _lines(told: Account) -> Iterator[tuple[str, Any]]:
    yield "verdict", told["detail"]
    yield "measured", None if told["value"] is None else _against(told["value"], told["limit"])
    yield "setting", told["setting"] and f"`{told['setting']}` in the recipe would change this"
    yield "shard", told["file"] and f"{told['file']}, row {told['row']}"
    yield "release", told["release"]
    yield "split", _split(told)
    for name in ("origin", "partition", "speaker", "text"):
        yield name, told[name]
    yield from (told["extra"] or {}).items()
    yield "audio", told["audio"] and _stretch(told["audio"])
    yield "synthesized by", told["voice"]
    yield "audio hash", told["audio_hash"]
    yield "image", told["image"] and told["image"]["path"]
    yield "image hash", told["image_hash"]
    yield from _measurements(told)
    yield from _flattened(told["notes"] or {})
    for other in told["namesakes"]:
        yield "same id", f"{other['origin']}: {other['reason'] or 'kept'}"
    for event in told["history"]:
        outcome = f"dropped, {event['reason']}" if event["reason"] else event["outcome"]
        changed = f" (new {', '.join(event['changed'])})" if event["changed"] else ""
        yield "history", f"{event['at'][:16].replace('T', ' ')} UTC  {event['release']}  {outcome}{changed}"


def _split(told: Account) -> str:
    if told.get("own_split"):
        return f"{told['split']}, as in the corpus"
    basis = "its speaker's name" if told["speaker"] else "its id"
    return f"{told['split']}; the corpus gives it none, so `splits` decides by {basis}"


def _against(value: float, limit: float | None) -> str:
    return f"{round(value, 4)}" + ("" if limit is None else f", against a limit of {round(limit, 4)}")


def _stretch(audio: dict[str, Any]) -> str:
    blob, parts = audio["blob"], []
    if "offset" in blob:
        parts.append(f"at byte {blob['offset']:,}")
    if "row" in blob:
        parts.append(f"row {blob['row']:,}")
    if "start_s" in audio or "duration_s" in audio:
        parts.append(f"from {audio.get('start_s', 0):.2f} s")
    return ", ".join([blob["path"], *parts])


def _measurements(told: Account) -> Iterator[tuple[str, Any]]:
    rate, whole_s, duration_s = told["sample_rate"], told["source_duration_s"], told["duration_s"]
    if rate and whole_s is not None:
        yield "decoded", f"{whole_s:.2f} s at {rate:,} Hz"
        if duration_s is not None and duration_s < whole_s:
            yield "trimmed", f"to {duration_s:.2f} s, from {(told['trim_start'] or 0) / rate:.2f} s"
    elif duration_s is not None:
        yield "duration", f"{duration_s:.2f} s"
    if told["word_error_rate"] is not None:
        yield "heard", f"{told['heard']} (word error rate {told['word_error_rate']:.2f})"
    yield "frames", told["n_frames"]
    yield "tokens", told["n_tokens"]
    if told["stage"] in ("scan", "raw_audio"):
        yield "encoded", "no: it was dropped before the codec"


def _flattened(notes: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A line for each item of a list, so that a layout's notes need no code here."""
    for name, value in notes.items():
        for item in value if isinstance(value, list) else [value]:
            pairs = item.items() if isinstance(item, dict) else None
            text = item if pairs is None else ", ".join(f"{k} {v}" for k, v in pairs if v is not None)
            yield name.replace("_", " "), text
