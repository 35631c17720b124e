import json

import pytest
import torch
from torch.utils.data import DataLoader

from speech_assets import SpeechAssetsError, SpokenCaptions, open_release
from speech_assets_tests.albums import Album

# 240 and 241 frames, then short ones.
SECONDS = {"fits": 19.25, "over": 19.3, **{f"short{n}": 0.2 + n / 10 for n in range(9)}}


@pytest.fixture(scope="module")
def built(tmp_path_factory, dualcodec_weights):
    album = Album(tmp_path_factory.mktemp("album"), dualcodec_weights)
    for name, seconds in SECONDS.items():
        album.add(name, seconds=seconds)
    album.set(partition_size=3, extra_columns=["id"]).build()
    assert len(album.shards) > 1
    return album


def test_codes_are_padded_with_encoded_silence_and_a_longer_sample_is_skipped(built):
    release, captions, stored = open_release(built.release), SpokenCaptions(built.release), built.samples()
    silence = json.loads((built.release / "silence.json").read_text())
    samples = {sample["key"]: sample for sample in captions}
    assert (stored.keys() - samples.keys(), captions.skipped) == ({"over"}, 1)
    assert samples["fits"]["mask"].all()
    for key, sample in samples.items():
        codes, mask = release.codes(stored[key]), sample["mask"]
        grid = torch.vstack([sample["semantic"], sample["acoustic"]])
        assert (grid.shape, grid.dtype, sample["n_frames"]) == ((8, 240), torch.int64, codes.shape[1])
        assert mask.tolist() == [frame < codes.shape[1] for frame in range(240)]
        assert grid[:, mask].tolist() == codes.tolist() == release.codes(sample).tolist()
        assert all(
            column == [silence["semantic"], *silence["acoustic"]] for column in grid[:, ~mask].T.tolist()
        )
        assert (sample["text"], json.loads(sample["json"])) == (f"picture {key}", {"id": key})


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("n_workers", [0, 2, 7])
def test_ranks_and_workers_repeat_and_lose_nothing(built, n_workers):
    ranks = [SpokenCaptions(built.release, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    loaders = [DataLoader(rank, 4, num_workers=n_workers, persistent_workers=n_workers > 0) for rank in ranks]
    orders = []
    for epoch in range(2):
        for rank in ranks:
            rank.set_epoch(epoch)
        batches = [batch for loader in loaders for batch in loader]
        orders.append([key for batch in batches for key in batch["key"]])
        assert sorted(orders[-1]) == sorted(SECONDS.keys() - {"over"})
        assert sum(rank.skipped for rank in ranks) == 1
        assert batches[0]["image"].shape[1:] == (3, 256, 256)
    assert orders[0] != orders[1]


def test_the_grid_and_the_images_transform_can_be_chosen(built):
    captions = open_release(built.release).iterable(frames=241, transform=lambda image: image.size)
    assert {(len(sample["mask"]), sample["image"]) for sample in captions} == {(241, (256, 256))}
    assert captions.skipped == 0


def test_mistakes_are_named(built, bench):
    with pytest.raises(SpeechAssetsError, match=r"has no split `test`; .*train"):
        SpokenCaptions(built.release, "test")
    bench.corpus.fill(1)
    bench.build()
    with pytest.raises(SpeechAssetsError, match="is a release of dac_3cb"):
        SpokenCaptions(bench.release)
