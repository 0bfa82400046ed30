"""Files that appear whole or not at all."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fewshot_cert.errors import readable

SCRATCH = f".{'[0-9a-f]' * 32}.*"  # matches the names of unfinished files
_LONGEST_ENDING = 48  # of a scratch file's name, which must fit where the real one does


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends well.

    As with a plain write, a link stays a link, and an older file's permissions are kept.
    """
    target = Path(os.path.realpath(path))
    older = target.stat() if target.exists() else None
    if older and not (stat.S_ISREG(older.st_mode) and os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, "it is read-only, or is not an ordinary file", str(path))
    scratch = target.with_name(f".{uuid.uuid4().hex}.{target.name[-_LONGEST_ENDING:]}")
    try:
        scratch.touch(0o600 if older or private else 0o666, exist_ok=False)
        wanted = older or scratch.stat()
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # some file systems have no permissions
            if scratch.stat().st_gid != wanted.st_gid:
                os.chown(scratch, -1, wanted.st_gid)
            scratch.chmod(stat.S_IMODE(wanted.st_mode))
        scratch.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(
                f"the disk is full, so '{path}' can't be written: free some space and run it again"
            ) from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, readable(text).encode())


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch files that killed writers left. Nothing may be writing there now."""
    for scratch in folder.rglob(SCRATCH):
        scratch.unlink()
