import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from speech_assets.errors import SpeechAssetsError
from speech_assets.formats.tar_shards import write_samples
from speech_assets.loaders.dealing import ShardDataset, Stretch, deal

SHARDS = {"a.tar": 7, "b.tar": 1, "c.tar": 12}
KEYS = [f"{file[0]}{number:02}" for file, count in SHARDS.items() for number in range(count)]


class Keys(ShardDataset):
    def __iter__(self):
        return (key for _, key, _ in self.samples())


@pytest.fixture
def folder(tmp_path):
    for file in SHARDS:
        write_samples(tmp_path / file, [(key, {"txt": b""}) for key in KEYS if key[0] == file[0]])
    return tmp_path


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), max_size=6), st.integers(1, 12))
def test_shares_are_even_and_hold_each_sample_once(counts, n_readers):
    def spelled(stretches):
        return [(file, row) for file, start, stop in stretches for row in range(start, stop)]

    whole = [Stretch(str(number), 3, 3 + count) for number, count in enumerate(counts)]
    shares = [spelled(deal(whole, reader, n_readers)) for reader in range(n_readers)]
    assert [sample for share in shares for sample in share] == spelled(whole)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_ranks_with_different_numbers_of_workers_lose_and_repeat_nothing(folder):
    seen = []
    for rank, n_workers in enumerate([2, 0, 1]):
        keys = Keys(folder, SHARDS, shuffle=True, buffer_size=3, rank=rank, world_size=3)
        seen += DataLoader(keys, batch_size=None, num_workers=n_workers)
    assert sorted(seen) == KEYS


def test_the_epoch_decides_the_order_even_in_persistent_workers(folder):
    assert list(Keys(folder, SHARDS)) == KEYS
    keys = Keys(folder, SHARDS, shuffle=True)
    loader = DataLoader(keys, batch_size=None, num_workers=2, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        keys.set_epoch(epoch)
        orders.append(list(loader))
    assert orders[0] == orders[2] != orders[1]
    assert sorted(orders[1]) == KEYS


def test_a_shard_that_lacks_samples_is_an_error(folder):
    with pytest.raises(SpeechAssetsError, match=r"b\.tar has fewer samples"):
        list(Keys(folder, {"b.tar": 2}))


@pytest.mark.parametrize(("rank", "world_size"), [(2, 2), (-1, 2), (1, None), (None, 2)])
def test_a_rank_outside_the_world_is_refused(folder, rank, world_size):
    with pytest.raises(SpeechAssetsError, match="rank"):
        Keys(folder, SHARDS, rank=rank, world_size=world_size)
