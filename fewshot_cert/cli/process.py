"""What a command does with its own process: errors in one line, and tuning for speed."""

import atexit
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from fewshot_cert.reporting.exhibits import printable
from fewshot_cert.workflows.config import EXPECTED, one_line

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except EXPECTED as error:
        sys.exit(f"error: {printable(one_line(error))}")


def prepare_process() -> None:
    """What a command may change, since the process is its own."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):  # not every pipe can take σ
        reconfigure(errors="backslashreplace")
    # No window is ever opened, and a notebook's backend may not be installed here.
    os.environ["MPLBACKEND"] = "agg"
    logging.disable(logging.INFO)
    keep_large_blocks()
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels")  # the reader has its own limit


def collect_less_often() -> None:
    """Searching all that PyTorch and Lightning import for cycles takes a second of each start."""
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)


def keep_large_blocks() -> None:
    """Have glibc reuse freed tensors' memory: faulting in fresh pages nearly doubles a step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """Let `kill` and a closed terminal stop the run as Ctrl-C does, with its page written."""
    stops = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")]
    is_main = threading.current_thread() is threading.main_thread()
    stops = [stop for stop in stops if is_main and signal.getsignal(stop) == signal.SIG_DFL]
    for stop in stops:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for stop in stops:
            signal.signal(stop, signal.SIG_DFL)
