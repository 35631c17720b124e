"""The audio of a report: dropped clips, and kept ones beside their reconstructions."""

import base64
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from speech_assets.audio.decode import decode
from speech_assets.audio.resample import resample
from speech_assets.audio.waveform import Waveform
from speech_assets.audio.write import to_flac
from speech_assets.errors import SpeechAssetsError
from speech_assets.lineage.ledger import Ledger
from speech_assets.recipe import LONGEST_CLIP_S
from speech_assets.release import Release
from speech_assets.rows import Row
from speech_assets.sample import Audio, Rejected
from speech_assets.stages.clips import SpeechLost, locate_audio
from speech_assets.stages.tasks import audio_hash
from speech_assets.store import sql
from speech_assets.store.cache import Cache

UNPLAYABLE = (
    "excluded",  # an opt-out is never played
    "missing_audio",
    "empty_audio",
    "unreadable_audio",
    "truncated_audio",
    "non_finite",
    "silent",
)
PLAYABLE = f"(audio IS NOT NULL OR speech_key IS NOT NULL) AND coalesce(reason, '') NOT IN {UNPLAYABLE}"
"""The SQL condition on a ledger's row."""
EXCERPT_S = 30.0
EXCERPT_RATE = 16000
COMPARED_S = 3.0
"""Clips of about this length are reconstructed, since decoding is as slow as encoding."""


class Comparison(NamedTuple):
    id: str
    text: str
    players: dict[str, str]
    """Data URLs, by what each plays."""


def waveform(ledger: Ledger, speech: Cache, position: int) -> tuple[Row, Waveform | None]:
    """The audio of a row of the ledger, unless it is unplayable, gone, or not what was measured."""
    columns = "id, text, audio, speech_key, audio_hash, trim_start, trim_end, reason"
    query = f"SELECT {columns} FROM {ledger.table} WHERE file_row_number = {position} AND {PLAYABLE}"
    if not (found := sql.records(ledger.db, query)):
        return Row(""), None
    row = Row(**found[0])
    try:
        [audio] = locate_audio(speech, [row])
        whole = decode(_excerpt(audio) if row.reason == "too_long" else audio, LONGEST_CLIP_S)
    except (Rejected, SpeechLost, OSError, SpeechAssetsError):
        return row, None
    same = row.reason == "too_long" or row.audio_hash in (None, audio_hash(whole))
    return row, whole if same else None


def _excerpt(audio: Audio) -> Audio:
    """The start of a recording that may last hours. One that is shorter than that is taken whole."""
    start = msgspec.structs.replace(audio, duration_s=min(audio.duration_s or EXCERPT_S, EXCERPT_S))
    try:
        decode(start, EXCERPT_S)
    except Rejected:
        return audio
    return start


def dropped_clips(ledger: Ledger, speech: Cache, most: int) -> dict[int, str]:
    """The start of each reason's first clips, by their position in the ledger."""
    positions = ledger.db.execute(f"""
        SELECT file_row_number FROM {ledger.table} WHERE reason IS NOT NULL AND {PLAYABLE}
        ORDER BY row_number() OVER (PARTITION BY reason ORDER BY file_row_number), reason LIMIT {most}
    """).fetchall()
    clips = {}
    for (position,) in positions:
        if whole := waveform(ledger, speech, position)[1]:
            start = Waveform(whole.samples[: round(EXCERPT_S * whole.rate)], whole.rate)
            rate = min(whole.rate, EXCERPT_RATE)
            clips[position] = _data_url(Waveform(resample(start, rate), rate))
    return clips


def comparisons(ledger: Ledger, speech: Cache, release: Release, count: int) -> Iterator[Comparison]:
    """Kept clips, of different speakers where there are enough."""
    chosen = ledger.db.execute(f"""
        WITH short AS (
            SELECT file_row_number AS position, id, text, speaker, file, "row",
                round(abs(duration_s - {COMPARED_S})) AS distance
            FROM {ledger.table} WHERE file IS NOT NULL ORDER BY distance, hash(id) LIMIT {count * 4}
        )
        SELECT position, id, text, file, "row" FROM short
        ORDER BY row_number() OVER (PARTITION BY speaker ORDER BY distance, id), distance, id LIMIT {count}
    """).fetchall()
    for position, sample, text, file, number in chosen:
        row, whole = waveform(ledger, speech, position)
        players = {}
        if whole:
            players["Original"] = _data_url(
                Waveform(whole.samples[row.trim_start : row.trim_end], whole.rate)
            )
        codes = release.codes(release.record(file, number))
        counts = range(1, len(codes) + 1) if release.spec.codebook_sizes else [None]
        for books in counts:
            label = "From the latent" if books is None else f"{books} codebook{'s' * (books > 1)}"
            players[label] = _data_url(Waveform(release.decode(codes, books), release.sample_rate))
        yield Comparison(sample, text, players)


def _data_url(audio: Waveform) -> str:
    return "data:audio/flac;base64," + base64.b64encode(to_flac(audio)).decode()
