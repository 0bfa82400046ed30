"""Files that appear whole or not at all."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that takes the place of `path` if the block ends well."""
    scratch = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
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
    write_bytes(path, text.encode(errors="backslashreplace"))


def remove_abandoned(folder: Path) -> None:
    """Delete the scratch files that killed writers left. Nothing may be writing there now."""
    for scratch in folder.rglob(f".{'[0-9a-f]' * 32}.*"):
        scratch.unlink()


def visible_files(folder: Path) -> list[Path]:
    """What the folder holds, but for scratch files, locks and other hidden ones."""
    return list(folder.glob("[!.]*"))
