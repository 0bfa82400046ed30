"""Finding a copy of a benchmark, whatever its layout, and unpacking it if need be."""

import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from fewshot_cert.data.benchmarks import Benchmark
from fewshot_cert.data.layouts import Known, pickles
from fewshot_cert.data.source import Source, files_signature
from fewshot_cert.defaults import private_cache
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import subfolders, visible
from fewshot_cert.locks import locked
from fewshot_cert.progress import progress_bar

_DEPTH = 3
# Their files' names say which benchmark they are, so they may lie among other data.
_NAMED_LAYOUTS = (pickles.ren_pickles, pickles.metaoptnet_mini_imagenet, pickles.metaoptnet_cifar)
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")


def find_copy(name: str, benchmark: Benchmark, data_root: Path, known: Known) -> Source | None:
    """The first copy under `data_root`: unpacked ones first, and the shallowest first."""
    if not data_root.is_dir():
        return None
    names = (name, *benchmark.other_folders)
    homes = [data_root / home for home in names if (data_root / home).is_dir()]
    if data_root.name in names:  # the user gave the data set's own folder
        homes.append(data_root)
    for home in homes:
        if source := _search(home, benchmark, known):
            return source
    for layout in benchmark.layouts:
        if layout in _NAMED_LAYOUTS and (source := layout(data_root, known)):
            return source
    beside = [path for path in _archives(data_root) if path.name.split(".")[0] in names]
    for group in (*(_archives(f) for home in homes for f in _below(home, 1)), beside):
        if group and (source := _search(unpacked_folder(group), benchmark, known)):
            return source
    return None


def _search(home: Path, benchmark: Benchmark, known: Known) -> Source | None:
    for folder in _below(home, _DEPTH):
        for layout in benchmark.layouts:
            if source := layout(folder, known):
                return source
    return None


def _below(folder: Path, depth: int) -> Iterator[Path]:
    level = [folder]
    yield folder
    for _ in range(depth):
        level = [inner for outer in level for inner in subfolders(outer)]
        yield from level


def _archives(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.name.endswith(_ARCHIVES)]


def unpacked_folder(archives: Sequence[Path]) -> Path:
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
