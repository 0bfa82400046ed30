"""Ravi and Larochelle's layout: `images/`, and a table of file names and labels for each split."""

import csv
from collections.abc import Iterator
from pathlib import Path

from fewshot_cert.data.layouts.files import image_files
from fewshot_cert.data.source import SPLITS, Picture, Source, files_signature


def split_tables(folder: Path) -> Source | None:
    tables = {split: path for split in SPLITS if (path := folder / f"{split}.csv").is_file()}
    if not tables or not (folder / "images").is_dir():
        return None
    files = image_files(folder / "images")

    def pictures() -> Iterator[Picture]:
        for split, table in tables.items():
            with table.open(newline="", encoding="utf-8-sig") as lines:
                for row in csv.DictReader(lines):
                    path = folder / "images" / row["filename"]
                    yield Picture(row["label"], str(path), path, split)

    return Source(str(folder), files_signature([*tables.values(), *files]), pictures, len(files))
