"""Clocks, processes and tables that the parts share."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from tabulate import tabulate

_LONG_ENOUGH = 1.5  # seconds
_T = TypeVar("_T")


class Options(NamedTuple):
    device: str
    data_root: Path | None
    checkpoint: str
    quick: bool

    def among(self, cases: Sequence[_T]) -> Sequence[_T]:
        return cases[:1] if self.quick else cases


def run_part(name: str, options: Options) -> None:
    import_module(f"benchmarks.speed.{name}").report(options)


def in_a_new_process(work: Callable[..., _T], *arguments: object) -> _T:
    """So that no contender inherits another's allocator or threads."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def once(work: Callable[[], _T]) -> tuple[float, _T]:
    """Seconds, and the result."""
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def seconds(work: Callable[[], object]) -> float:
    """The mean of some repeats. The first only warms up, unless a CPU took long over it."""
    first, _ = once(work)
    times = [first] if first > 2 * _LONG_ENOUGH and not torch.cuda.is_initialized() else []
    while sum(times) < _LONG_ENOUGH:
        times.append(once(work)[0])
    return sum(times) / len(times)


def command(name: str, *arguments: object, cwd: Path | None = None) -> float:
    """Seconds from the start of an installed command to its exit."""
    words = [Path(sys.executable).with_name(f"fewshot-{name}"), *map(str, arguments)]
    taken, done = once(lambda: subprocess.run(words, cwd=cwd, capture_output=True, check=False))
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return taken


def accelerator(options: Options) -> str:
    return f"trainer.accelerator={torch.device(options.device).type}"


def show(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = tabulate(rows, headers, "github", disable_numparse=True)
    print(f"\n{title}\n\n{table}", flush=True)
