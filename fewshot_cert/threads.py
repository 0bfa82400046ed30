"""Running small batches side by side, each on a core of its own.

Splitting each operation among the cores is slower: noise is drawn by one core alone, a small
operation splits badly, and a core's cache holds only a small batch.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import torch

_MOST_THREADS = 16  # more would mostly wait for Python's lock
_T = TypeVar("_T")
_R = TypeVar("_R")


def thread_count() -> int:
    return min(torch.get_num_threads(), _MOST_THREADS)


def in_threads(work: Callable[[_T], _R], items: Sequence[_T]) -> list[_R]:
    """The results in order. `work` must be thread-safe, and gets PyTorch's default modes."""
    _free_a_large_block()
    results: Iterator[_R] = map(work, items)
    if (workers := thread_count()) > 1:
        with suppress(RuntimeError):  # a pool takes no work once the main thread has ended
            results = _pool(workers, torch.get_num_threads(), os.getpid()).map(work, items)
    return list(results)


def on_one_core(work: Callable[[], _R]) -> _R:
    """For small steps between calls to `in_threads`.

    On the calling thread they would wake PyTorch's other threads, which takes longer than the
    steps, and those would then spin beside the workers.
    """
    return in_threads(lambda _: work(), [None])[0]


@cache
def _free_a_large_block() -> None:
    """glibc then keeps blocks up to this size, in place of faulting in fresh pages every batch."""
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


@cache
def _pool(workers: int, threads: int, _process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, so it needs a pool of its own."""
    all_started = threading.Barrier(workers)

    def start(_: int) -> None:
        torch.get_num_threads()  # PyTorch sets a thread up on first use, which would undo this
        torch.set_num_threads(threads // workers)
        all_started.wait()

    pool = ThreadPoolExecutor(workers, "fewshot_cert")
    try:
        list(pool.map(start, range(workers)))
    finally:
        all_started.abort()  # after Ctrl-C, none may wait for the rest
        torch.set_num_threads(threads)  # the last call also decides for threads that start later
    return pool
