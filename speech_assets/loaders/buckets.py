"""Streams chosen buckets of a `dacvae_buckets` release."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import torch

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.bucket_facts import LATENT, METADATA, REFERENCE, place_of
from speech_assets.formats.dacvae_buckets import DacVaeBuckets
from speech_assets.formats.routing import Bucket
from speech_assets.loaders.dealing import ShardDataset
from speech_assets.registry import suggestion
from speech_assets.release import Release, open_release


class BucketedLatents(ShardDataset[dict[str, Any]]):
    """Each sample is a dict of `key`, `bucket` (its folder), `metadata` (its JSON), and `latent` and
    `reference`: float32 (frames, 128). `Release.collate` batches them.

    Each of `buckets` is a folder, or some parts of one, or a pattern: `emotions`, `Anger`, `attributes/Age`,
    `Age/3`, `Valence/bucket_[56]*`. A sample comes once for each chosen bucket that holds it. `dealing`
    takes `ShardDataset`'s arguments: `shuffle`, `seed`, `buffer_size`, `rank` and `world_size`.
    """

    def __init__(
        self,
        release: Release | str | os.PathLike[str],
        buckets: str | Iterable[str] = "*",
        *,
        split: str = "train",
        **dealing: Any,
    ) -> None:
        release = release if isinstance(release, Release) else open_release(release)
        if not isinstance(release.format, DacVaeBuckets):
            preset = release.manifest.recipe["preset"]
            raise SpeechAssetsError(f"{release.path} is a release of {preset}, not of dacvae_buckets.")
        self.format, shards = release.format, release.manifest.shards
        census = self.format.census(shards)
        if split not in census:
            raise SpeechAssetsError(
                f"Release {release.id} has no split `{split}`; it has {', '.join(census)}."
            )
        names = [buckets] if isinstance(buckets, str) else list(buckets)
        folders = {bucket.folder for name in names for bucket in _named(name, self.format.routing.buckets)}
        self.counts = {bucket.folder: n for bucket, n in census[split].items() if bucket.folder in folders}
        """How many samples each chosen bucket has."""
        if not any(self.counts.values()):
            raise SpeechAssetsError(
                f"Release {release.id} has no samples in {names} for the split `{split}`."
            )
        chosen = {
            name: shard.rows or 0
            for name, shard in shards.items()
            if shard.split == split and place_of(name).folder in folders
        }
        super().__init__(release.path, chosen, **dealing)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for file, key, members in self.samples():
            yield {
                "key": key,
                "bucket": place_of(file).folder,
                "latent": torch.from_numpy(self.format.latent(members[LATENT])),
                "reference": torch.from_numpy(self.format.latent(members[REFERENCE])),
                "metadata": msgspec.json.decode(members[METADATA]),
            }


def _named(name: str, buckets: Sequence[Bucket]) -> list[Bucket]:
    pattern = f"*/{name.strip('/').casefold()}/*"
    found = [
        bucket
        for bucket in buckets
        for path in (bucket.folder, f"{bucket.folder.rpartition('/')[0]}/{bucket.name}")
        if fnmatch.fnmatchcase(f"/{path}/".casefold(), pattern)
    ]
    if not found:
        known = {part for bucket in buckets for part in bucket.folder.split("/")[:2]}
        raise SpeechAssetsError(f"There is no bucket `{name}`; {suggestion(name, known)}")
    return found
