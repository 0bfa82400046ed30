"""Unpacking archives into the cache, so that the data folder may be read-only."""

import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from fewshot_cert.data.locations import private_cache
from fewshot_cert.data.source import files_signature
from fewshot_cert.errors import InputError
from fewshot_cert.locks import locked
from fewshot_cert.progress import progress_bar

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".zip")


def unpacked(archives: Sequence[Path]) -> Path:
    """A folder with the contents of all the archives. It appears whole, and only once."""
    slot = private_cache("unpacked") / hashlib.sha256(repr(archives).encode()).hexdigest()[:16]
    folder = slot / files_signature(archives)[:16]
    if not folder.is_dir():
        with locked(slot.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(slot, ignore_errors=True)  # older contents, or an unfinished try
                (slot / "unfinished").mkdir(parents=True)
                for archive in archives:
                    _extract(archive, slot / "unfinished")
                (slot / "unfinished").rename(folder)
    return folder


def _extract(archive: Path, folder: Path) -> None:
    try:
        with progress_bar(f"unpacking {archive.name}", None) as bar:
            if archive.suffix.lower() == ".zip":
                with zipfile.ZipFile(archive) as zipped:
                    for name in zipped.namelist():
                        zipped.extract(name, folder)  # drops "..", drives and roots; makes no links
                        bar.update()
            else:
                with tarfile.open(archive) as tarred:
                    for member in tarred:
                        tarred.extract(member, folder, filter="data")  # refuses to leave the folder
                        bar.update()
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise InputError(f"can't unpack '{archive}': {error}") from error
