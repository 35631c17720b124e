"""Makes the import of a very large library cheaper, and everything after it too."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting() -> Iterator[None]:
    """What is imported here stays for good, so the garbage collector is spared walking it again and again.

    With Dagster and Great Expectations loaded, each of its full passes takes a quarter of a second.
    """
    collecting, before = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > before:
            gc.freeze()
        if collecting:
            gc.enable()
