"""Cuts a sorted corpus into partitions."""

import re
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import xxhash

T = TypeVar("T")


class Unit(NamedTuple, Generic[T]):
    """What must stay in one partition: a clip, a recording's segments, or an archive."""

    name: str
    weight: int
    content: T


def cut(units: Iterable[Unit[T]], size: int) -> Iterator[list[Unit[T]]]:
    """Runs of about `size` in weight, none over three times that unless one unit is.

    Past a quarter of the size, a unit starts a new run if the hash of its name says so. So a unit that
    is added or removed moves only the boundaries up to the next one that the hashes agree on.
    """
    least = max(1, size // 4)
    run: list[Unit[T]] = []
    weight = 0
    for unit in units:
        chosen = xxhash.xxh3_64_intdigest(unit.name.encode()) * (size - least + 1) < unit.weight << 64
        if run and ((chosen and weight >= least) or weight + unit.weight > 3 * size):
            yield run
            run, weight = [], 0
        run.append(unit)
        weight += unit.weight
    if run:
        yield run


def partition_key(first_unit: str) -> str:
    """A name that is safe in Dagster, URLs and file names. The hash keeps look-alikes apart."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", first_unit).strip("-")[:60]
    return f"{readable}-{xxhash.xxh3_64_hexdigest(first_unit.encode())[:10]}".lstrip("-")
