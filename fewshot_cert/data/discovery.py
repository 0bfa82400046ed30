"""Finding a copy of a benchmark, whatever its layout."""

from collections.abc import Iterator
from pathlib import Path

from fewshot_cert.data import archives
from fewshot_cert.data.benchmarks import Benchmark
from fewshot_cert.data.layouts import Known, pickles
from fewshot_cert.data.source import Source
from fewshot_cert.images.files import subfolders, visible

_DEPTH = 3
# Their files' names say which benchmark they are, so they may lie among other data.
_NAMED_LAYOUTS = (pickles.ren_pickles, pickles.metaoptnet_mini_imagenet, pickles.metaoptnet_cifar)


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
        if group and (source := _search(archives.unpacked(group), benchmark, known)):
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
    return [Path(entry) for entry in visible(folder) if entry.name.endswith(archives.SUFFIXES)]
