"""Opening a data set by its name."""

from importlib.resources import files
from pathlib import Path

import numpy as np

from fewshot_cert.data.glyphs import glyph_source
from fewshot_cert.data.layouts.class_folders import class_folders
from fewshot_cert.data.layouts.split_tables import split_tables
from fewshot_cert.data.source import SPLITS
from fewshot_cert.data.splits import Dataset, Split
from fewshot_cert.data.store import open_store
from fewshot_cert.errors import InputError

_LAYOUTS = {"mini_imagenet": split_tables, "cifar_fs": class_folders}
_BENCHMARK_SIZE = 60_000


def open_dataset(name: str, *, data_root: Path, image_size: int, channels: int) -> Dataset:
    folder = (data_root / name).resolve()
    source = glyph_source(image_size) if name == "glyphs" else _LAYOUTS[name](folder)
    if source is None:
        raise InputError(f"there is no copy of {name} in '{folder}': set `data_root`")
    store = open_store(source, image_size=image_size, channels=channels)
    assigned = dict(store.declared_splits)
    if name in _LAYOUTS:
        for split in SPLITS:
            listed = files(__package__) / "class_lists" / name / f"{split}.txt"
            assigned |= dict.fromkeys(listed.read_text(encoding="utf-8").split(), split)
    splits = {
        split: Split(
            split,
            store,
            {c: np.array(store.rows[c]) for c in store.rows if assigned.get(c) == split},
        )
        for split in SPLITS
    }
    return Dataset(name, splits, subset=name in _LAYOUTS and len(store.names) < _BENCHMARK_SIZE)
