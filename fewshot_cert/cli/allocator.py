"""Tuning how memory is freed. It is process-wide, so only the commands do it."""

import atexit
import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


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
