"""One pool of threads, each with a single-threaded BLAS.

NumPy and SciPy each bring a BLAS whose idle threads spin, so the two pools fight each other and leave
the work between products on one core. Giving whole blocks to our own threads avoids both. We use as many
threads as BLAS was allowed, so `OMP_NUM_THREADS` and `threadpoolctl` limit linlens too.
"""

from __future__ import annotations

import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_abandoned: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("abandoned", default=None)


class _BlasLimit:
    """The limit is global to the process, so the first user sets it and the last one lifts it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.allowed: list[int] = []


_limit = _BlasLimit()


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="linlens")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def own_threads() -> Iterator[None]:
    """Hold BLAS at one thread. Cheap to nest, so wrap a whole solve in it."""
    with _limit.lock:
        if _limit.users == 0:
            _limit.allowed = [library.get_num_threads() for library in _libraries()]
            for library in _libraries():
                library.set_num_threads(1)
        _limit.users += 1
    try:
        yield
    finally:
        with _limit.lock:
            _limit.users -= 1
            if _limit.users == 0:
                for library, count in zip(_libraries(), _limit.allowed, strict=True):
                    library.set_num_threads(count)


def thread_count() -> int:
    """How many threads work started here may use: one, inside work that is already parallel."""
    if _abandoned.get() is not None:
        return 1
    allowed = _limit.allowed if _limit.users else [library.get_num_threads() for library in _libraries()]
    # The most, since some packages bundle a BLAS that was built for one thread.
    return max(*allowed, 1) if allowed else (os.cpu_count() or 1)


def stop_if_abandoned() -> None:
    """End this thread's share once another share has failed or was interrupted."""
    event = _abandoned.get()
    if event is not None and event.is_set():
        raise _Abandoned


class _Abandoned(Exception):
    pass


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], *, only_if: bool = True
) -> list[Result]:
    """`[function(item) for item in items]`, shared between the caller and the pool."""
    threads = min(thread_count(), len(items)) if only_if and len(items) > 1 else 1
    if threads == 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))
    abandoned = threading.Event()

    def work() -> None:
        _abandoned.set(abandoned)
        try:
            for position in waiting:
                stop_if_abandoned()
                results[position] = function(items[position])
        except _Abandoned:
            pass
        except BaseException:
            abandoned.set()
            raise

    with own_threads():
        # A copied context carries NumPy's error state into the threads.
        helpers = [_pool().submit(contextvars.copy_context().run, work) for _ in range(threads - 1)]
        try:
            contextvars.copy_context().run(work)
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
        except BaseException:
            abandoned.set()
            wait([helper for helper in helpers if not helper.cancel()])
            raise
    return results
