"""Locks between processes, which end with the process that holds them."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the lock that this file stands for. Gives False if another has it and `wait` is off."""
    try:
        lock = _acquired(path, wait)
    except Timeout:
        lock = None
    try:
        yield lock is not None
    finally:
        if lock:
            # While it is held, or the next holder's file could be deleted. Windows refuses that,
            # but there, as for a soft lock, releasing deletes it.
            if not isinstance(lock, SoftFileLock):
                with suppress(OSError):
                    path.unlink()
            lock.release()


def _acquired(path: Path, wait: bool) -> BaseFileLock:
    lock: BaseFileLock = FileLock(path, blocking=wait, thread_local=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):  # filelock itself handles ENOSYS
            raise
        # Here a lock is a file that exists, and names its process.
        lock = SoftFileLock(path.with_name(f"{path.name}.soft"), blocking=wait, thread_local=False)
        lock.acquire()
    return lock
