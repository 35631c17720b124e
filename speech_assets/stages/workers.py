"""The processes that do the heavy work: one a core, each on one thread, or a few for each GPU.

One thread a worker is what makes codes independent of the number of workers. The processes live as long
as their parent, so a model is loaded once however many partitions there are.
"""

import atexit
import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from speech_assets.codecs.devices import available_devices
from speech_assets.errors import SpeechAssetsError

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKER_BYTES = 1 << 30
"""What a worker needs besides its weights."""
WORKERS_PER_GPU = 2
"""While one has the GPU, the other decodes its next batch."""
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
"""Left to itself, glibc returns each batch's memory to the system, and pays a page fault to get it back."""

_pools: dict[str, tuple[int, Any]] = {}
"""The size and executor for each device."""


@dataclass(frozen=True)
class Workers:
    device: str = "auto"
    count: int | None = None
    """None is one a core, as far as memory allows."""
    weights_bytes: int = 0

    @cached_property
    def devices(self) -> list[str]:
        return available_devices(self.device)

    @cached_property
    def cores(self) -> int:
        import loky
        import psutil

        fitting = int(psutil.virtual_memory().total * 0.8) // (WORKER_BYTES + self.weights_bytes)
        return self.count or max(1, min(loky.cpu_count(only_physical_cores=True), fitting))

    @property
    def model_workers(self) -> int:
        return sum(map(self._size, self.devices))

    def on_cpu(
        self, task: Callable[[Item, str], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with `task(item, "cpu")`, as they finish."""
        return self._run(["cpu"], task, items)

    def in_order(
        self, task: Callable[[Item, str], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """`on_cpu`, but the results alone, in the order of their items."""
        early: dict[int, Result] = {}
        due = 0
        with closing(self._run(["cpu"], partial(_numbered, task), enumerate(items))) as finished:
            for (number, _), result in finished:
                early[number] = result
                while due in early:
                    yield early.pop(due)
                    due += 1

    def on_model(
        self, task: Callable[[Item, str], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with `task(item, device)`, as they finish."""
        return self._run(self.devices, task, items)

    def _size(self, device: str) -> int:
        return self.cores if device == "cpu" else WORKERS_PER_GPU

    def _run(
        self, devices: list[str], task: Callable[[Item, str], Result], items: Iterable[Item]
    ) -> Generator[tuple[Item, Result], None, None]:
        # Two items a worker are in flight: one running and one waiting, so that none sits idle.
        turns = range(2 * max(map(self._size, devices)))
        free = [device for turn in turns for device in devices if turn < 2 * self._size(device)]
        running: dict[Future[Result], tuple[Item, str]] = {}

        def finished() -> Iterator[tuple[Item, Result]]:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                item, device = running.pop(future)
                free.append(device)
                yield item, future.result()

        try:
            for item in items:
                if not free:
                    yield from finished()
                device = free.pop()
                running[_pool(device, self._size(device)).submit(task, item, device)] = item, device
            while running:
                yield from finished()
        except BrokenExecutor:
            stop()
            raise SpeechAssetsError(
                "A worker process died, perhaps killed for want of memory. Finished work is kept: "
                "build again, with fewer `workers` if it happens again."
            ) from None
        finally:
            if running:
                stop()


def _numbered(task: Callable[[Item, str], Result], item: tuple[int, Item], device: str) -> Result:
    return task(item[1], device)


@atexit.register  # or the executors are collected when loky is already half torn down
def stop() -> None:
    """Ends every worker at once. The next task starts new ones."""
    while _pools:
        _pools.popitem()[1][1].shutdown(kill_workers=True)


def _pool(device: str, size: int) -> Executor:
    # Unlike the standard library's pool, loky's does not run the user's script again in each worker.
    import loky

    if device in _pools and _pools[device][0] != size:
        _pools.pop(device)[1].shutdown()
    if device not in _pools:
        settings = ONE_THREAD | KEEP_MEMORY
        executor = loky.ProcessPoolExecutor(size, initializer=_start, initargs=(os.getpid(),), env=settings)
        _pools[device] = size, executor
        # A child of `multiprocessing`, such as a run launched from the UI, waits for its children as it ends.
        multiprocessing.util.Finalize(None, stop, exitpriority=100)
    return _pools[device][1]


def _start(parent_pid: int) -> None:
    import loky.process_executor

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent ends us
    os.dup2(2, 1)  # the parent's standard output may be JSON
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = float("inf")  # it would take a loaded model for a leak
    threading.Thread(target=_follow, args=(parent_pid,), daemon=True).start()


def _follow(parent_pid: int) -> None:
    """Ends this worker when its parent is killed."""
    never = threading.Event()
    while os.getppid() == parent_pid:
        never.wait(0.5)
    os._exit(1)
