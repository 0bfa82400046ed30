"""Opening a data set: a benchmark by its name, the glyphs, or a user's own images."""

from collections.abc import Mapping
from pathlib import Path

from fewshot_cert.data.benchmarks import BENCHMARKS
from fewshot_cert.data.discovery import find_copy
from fewshot_cert.data.download import download, what_to_fetch
from fewshot_cert.data.glyphs import glyph_source
from fewshot_cert.data.layouts.class_folders import class_folders
from fewshot_cert.data.layouts.tables import split_tables
from fewshot_cert.data.source import Source
from fewshot_cert.data.splits import Dataset, assemble, hold_out_classes
from fewshot_cert.data.store import open_store
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import note_left_out


def open_dataset(
    name: str,
    *,
    data_root: Path,
    image_size: int,
    channels: int,
    split: str | None = None,
    may_download: bool = True,
) -> Dataset:
    """The glyphs or a benchmark. `split` chooses among the benchmark's lists of classes."""
    if name == "glyphs":
        store = open_store(glyph_source(image_size), image_size=image_size, channels=channels)
        return assemble(name, store, store.declared_splits)
    if name not in BENCHMARKS:
        raise InputError(f"unknown data set {name!r}: choose from glyphs, {', '.join(BENCHMARKS)}")
    benchmark = BENCHMARKS[name]
    default, *_ = choices = list(benchmark.class_lists)
    if split not in (None, *choices):
        raise InputError(f"{name} has no split {split!r}: choose from {', '.join(choices)}")
    known = benchmark.classes(split or default)

    source = find_copy(name, benchmark, data_root, known)
    if source is None and may_download:
        download(name, benchmark.mirrors, data_root / name)
        source = find_copy(name, benchmark, data_root, known)
    if source is None:
        raise InputError(f"{name} is missing: {what_to_fetch(benchmark.mirrors, data_root / name)}")
    store = open_store(source, image_size=image_size, channels=channels)

    # Some copies number their classes in a way of their own. Then their own split must serve.
    splits = store.declared_splits | known
    images = sum(len(rows) for label, rows in store.rows.items() if label in splits)
    departures = {
        f"{split} split": split not in (None, default),
        "subset": images < benchmark.images,
        "with extra images": images > benchmark.images,
        "split as in this copy": not store.declared_splits.keys() <= known.keys(),
    }
    departure = ", ".join(text for text, applies in departures.items() if applies)
    return assemble(name, store, splits, rotations=benchmark.rotations, departure=departure or None)


def folder_source(folder: Path) -> Source:
    """A user's own images."""
    if not folder.is_dir():
        raise InputError(f"there is no folder '{folder}': set `dataset.path` to your images")
    source = split_tables(folder, {}) or class_folders(folder, {})
    if source is None:
        raise InputError(f"'{folder}' has 0 classes: put each class's images in a folder inside it")
    return source


def open_own(
    name: str,
    source: Source,
    *,
    image_size: int,
    channels: int,
    ways: int,
    trained_on: Mapping[str, str] | None = None,
) -> Dataset:
    """Data without a fixed split: it has its own, or is split by class here.

    `trained_on` is the assignment that a checkpoint recorded. Its classes keep their splits, and
    those that are new since are test classes.
    """
    store = open_store(source, image_size=image_size, channels=channels)
    declared = store.declared_splits
    if declared:
        note_left_out([label for label in store.rows if label not in declared], "unlisted classes")
    splits = declared or dict.fromkeys(store.rows, "train")
    if trained_on is None:
        splits = hold_out_classes(splits, ways=ways)
    elif "test" not in declared.values():
        splits = {label: trained_on.get(label, "test") for label in splits}
    return assemble(name, store, splits)
