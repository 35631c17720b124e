"""Synthetic tars of latents, and a reader of bucketed releases that owes nothing to ours."""

import io
import json
import tarfile
import zlib

import numpy as np

from speech_assets.scoring.names import EMOTIONS, SCORES


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def latent(name, frames=2):
    return np.random.default_rng(zlib.crc32(name.encode())).standard_normal((frames, 128), np.float32)


def scores(**given):
    """All 59, with no emotion near the threshold."""
    return {**{name: 0.5 if name in EMOTIONS else 1.0 for name in SCORES}, **given}


def sample(key, members=None, own_reference=True, **fields):
    """A key and its members. A member or field that is None is left out."""
    record = {
        "text": f"This is {key}.",
        "annotation_scores": scores(Anger=3.0),
        "caption": f"The voice of {key}.",
        "target_duration": 2.0,
        "context_duration": 3.0,
        "latent_frames": 2,
        "ref_latent_frames": 3,
        "latent_dim": 128,
        "speaker": "ann",
        "language": "en",
        "episode_id": 7,
        **fields,
    }
    whole = {
        "npy": npy(latent(key)),
        "ref.npy": npy(latent(f"{key} ref", 3)) if own_reference else None,
        "json": json.dumps({name: value for name, value in record.items() if value is not None}).encode(),
        **(members or {}),
    }
    return key, {ending: content for ending, content in whole.items() if content is not None}


def write_tar(path, samples):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for key, members in samples:
            for ending, content in members.items():
                member = tarfile.TarInfo(f"{key}.{ending}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def read_buckets(release):
    """Each folder's samples in order, as `webdataset` decodes them."""
    import webdataset

    found = {}
    for tar in sorted(release.rglob("*.tar")):
        samples = webdataset.WebDataset(str(tar), shardshuffle=False).decode()
        found.setdefault(str(tar.parent.relative_to(release)), []).extend(samples)
    return found


def keys_by_bucket(release):
    return {folder: [one["__key__"] for one in samples] for folder, samples in read_buckets(release).items()}
