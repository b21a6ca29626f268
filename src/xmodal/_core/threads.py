"""The one source of parallelism: single-threaded work on blocks, run from a small pool.

BLAS is held at one thread meanwhile. Block sizes and the order of sums never depend on the number
of threads, so neither do results. No thread outlives a call, so a fork is safe.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from importlib import import_module
from operator import call
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

from xmodal._core.params import check_int

Item = TypeVar("Item")
Result = TypeVar("Result")


def resolve_threads(n_threads: int | None) -> int:
    """The number of threads to use; None means all the cores that the process may use."""
    if n_threads is not None:
        return check_int("n_threads", n_threads)
    return _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None)


@cache
def _cores(n_allowed: int | None) -> int:
    """The number of usable cores, within a container's quota. It is cached, as that is slow."""
    return int(import_module("joblib").cpu_count())


@cache
def _blas() -> tuple[ThreadpoolController, ThreadpoolController]:
    """The libraries with one limit in all, and those with one per thread (MKL, OpenMP builds)."""
    import_module("scipy.linalg")  # loads SciPy's BLAS before the libraries are listed
    blas = ThreadpoolController().select(user_api="blas")
    local = blas.select(internal_api="mkl", threading_layer="openmp")
    paths = [each.filepath for each in blas.lib_controllers if each not in local.lib_controllers]
    return blas.select(filepath=paths), local


class _SharedLimit:
    """The process-wide limit: the first caller sets it, and the last one restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.holders: set[int] = set()
        self.before: list[tuple[LibController, int]] = []

    def hold(self, holder: int) -> None:
        with self.lock:
            if not self.holders:
                libraries = _blas()[0].lib_controllers
                self.before = [(library, library.get_num_threads()) for library in libraries]
                self._set([(library, 1) for library in libraries])
            self.holders.add(holder)

    def release(self, holder: int) -> None:
        with self.lock:
            self.holders.discard(holder)
            if not self.holders:
                self._set(self.before)
                self.before = []

    @staticmethod
    def _set(limits: list[tuple[LibController, int]]) -> None:
        for library, count in limits:
            library.set_num_threads(count)
        # threadpoolctl now ignores all other threads until this one leaves a `limit` block.
        with _blas()[0].limit(limits=None):
            pass


_limit = _SharedLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.reset)


def _limit_this_thread() -> AbstractContextManager[object]:
    """The limit holds at once, and until the result is left as a context."""
    limit: AbstractContextManager[object] = _blas()[1].limit(limits=1)
    return limit


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS at one thread. It may be nested, and entered from several threads."""
    holder = threading.get_ident()
    if holder in _limit.holders:  # nested calls keep no record, which Ctrl-C could leave behind
        yield
        return
    try:
        _limit.hold(holder)
        with _limit_this_thread():
            yield
    finally:
        _limit.release(holder)


def split(n_rows: int, size: int) -> list[slice]:
    """Consecutive, nearly equal blocks of at most `size` rows: one, or an even number to share."""
    count = -(-n_rows // size)
    if 1 < count < n_rows:
        count += count % 2
    return [slice(n_rows * i // count, n_rows * (i + 1) // count) for i in range(count)]


def imap(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int | None
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, working only a little ahead of the consumer."""
    workers = min(resolve_threads(n_threads), len(items))
    with single_threaded_blas():
        if workers <= 1:
            yield from map(function, items)
            return
        pool = ThreadPoolExecutor(workers, initializer=_limit_this_thread)
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > workers + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def team(
    n_threads: int | None,
) -> Iterator[Callable[[Sequence[Callable[[], Result]]], list[Result]]]:
    """A function that runs tasks side by side, for rounds too short to start threads for each."""
    workers = resolve_threads(n_threads)
    with (
        single_threaded_blas(),
        ThreadPoolExecutor(workers, initializer=_limit_this_thread) as pool,
    ):
        run = pool.map if workers > 1 else map
        yield lambda tasks: list(run(call, tasks))
