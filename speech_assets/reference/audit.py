"""Compares the codes in a release's shards with what the makers' package makes of the same clips."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from speech_assets.audio.resample import resample
from speech_assets.errors import SpeechAssetsError
from speech_assets.lineage.ledger import open_ledger
from speech_assets.project import Project
from speech_assets.reference import client
from speech_assets.reference.agreement import Agreement, compare
from speech_assets.release import Release
from speech_assets.rows import from_record
from speech_assets.stages.clips import SpeechLost, speech_cache, to_clips
from speech_assets.stages.dataset import Dataset
from speech_assets.store import sql
from speech_assets.store.cache import Cache


@dataclass(frozen=True)
class Audit:
    release: Release
    agreement: Agreement
    samples: dict[str, Agreement]
    """Each clip's own, by its id."""
    audio_s: float


def audit(project: Project, name: str, release_id: str | None, n_samples: int) -> Audit:
    """Both sides see the waveform that the build encoded: trimmed, and resampled by us."""
    store = project.store(name)
    release = Release(store.release_path(store.find(release_id)))
    with open_ledger(store, release.id) as ledger:
        # The lowest hashes: the same clips every time, and a larger sample holds a smaller one.
        drawn = sql.records(
            ledger.db,
            f"FROM {ledger.table} WHERE reason IS NULL AND audio_hash IS NOT NULL "
            f"ORDER BY md5({sql.quote(release.id)} || id) LIMIT {min(n_samples, release.manifest.kept)}",
        )
    if not drawn:
        raise SpeechAssetsError(
            f"Release {release.id} has no audio to audit: its samples were copied from tars of latents "
            "that were already encoded."
            if release.manifest.kept
            else f"Release {release.id} kept no sample, so there is nothing to audit."
        )
    speech = speech_cache(Dataset(project, name))
    clips = [_waveform(speech, account, release) for account in drawn]
    stored = [release.codes(release.record(account["file"], account["row"])) for account in drawn]
    theirs = client.encode(release.encoder.model.config, clips)
    samples = {
        account["id"]: compare([encoding], [reference])
        for account, encoding, reference in zip(drawn, stored, theirs, strict=True)
    }
    return Audit(release, compare(stored, theirs), samples, sum(map(len, clips)) / release.sample_rate)


def _waveform(speech: Cache, account: dict[str, Any], release: Release) -> np.ndarray:
    row = from_record(account)
    try:
        [clip] = to_clips(speech, [row])
    except SpeechLost:
        raise SpeechAssetsError(
            f"The speech that was synthesized for {row.id} is no longer in the cache, "
            f"so release {release.id} cannot be audited."
        ) from None
    try:
        return resample(clip.waveform(), release.sample_rate)
    except SpeechAssetsError:
        raise SpeechAssetsError(
            f"{clip.audio.blob.path}, the audio of {row.id}, has changed or gone since release {release.id} "
            "was built: put it back, or build again and audit the new release."
        ) from None
