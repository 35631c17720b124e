from hypothesis import given
from hypothesis import strategies as st

from speech_assets.stages.partitions import Unit, cut, partition_key


def runs(names, size):
    return [
        tuple(unit.name for unit in run) for run in cut((Unit(name, 1, None) for name in sorted(names)), size)
    ]


@given(st.sets(st.text(max_size=8), max_size=200), st.integers(1, 30))
def test_every_unit_is_in_one_partition_of_bounded_size(names, size):
    found = runs(names, size)
    assert [name for run in found for name in run] == sorted(names)
    assert all(len(run) <= 3 * size for run in found)
    assert all(len(run) >= size // 4 for run in found[:-1])
    assert len({partition_key(run[0]) for run in found}) == len(found)


@given(st.integers(0, 3000))
def test_an_addition_disturbs_only_its_neighbours(position):
    names = [f"clip{n:05}" for n in range(3000)]
    before, after = runs(names, 20), runs([*names, f"clip{position:05}b"], 20)
    assert 120 < len(before) < 190
    assert len(set(after) - set(before)) <= 4


def test_a_heavy_unit_has_a_partition_to_itself():
    assert [len(run) for run in cut((Unit(f"{n}.tar", 256, None) for n in range(3)), 8)] == [1, 1, 1]
