"""Ravi and Larochelle's layout: `images/`, and a table of file names and labels for each split."""

import os
from pathlib import Path

from fewshot_cert.data.layouts import Known
from fewshot_cert.data.layouts.text_files import read_split_table
from fewshot_cert.data.source import Picture, Source, declared_splits, files_source
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import all_files, note_left_out, split_named, visible


def split_tables(folder: Path, known: Known) -> Source | None:
    if not (folder / "images").is_dir():
        return None
    rows = [
        (name, label, split)
        for path in map(Path, visible(folder))
        if path.suffix.lower() == ".csv" and (split := split_named(path.stem))
        for name, label in read_split_table(path)
    ]
    if not rows:
        return None
    declared_splits(((label, split) for _, label, split in rows), folder)
    prefix = len(str(folder / "images")) + 1
    files = {path[prefix:].replace(os.sep, "/"): path for path in all_files(folder / "images")}
    pictures: dict[str, Picture] = {}
    missing = []
    for name, label, split in rows:
        path = files.get(name) or files.get(f"{label}/{name}")
        if path is None:
            missing.append(name)
        elif pictures.setdefault(path, Picture(label, path, path, split)).label != label:
            raise InputError(f"'{path}' is listed as both '{pictures[path].label}' and '{label}'")
    if missing and not (known and pictures):  # part of a benchmark is fine
        raise InputError(
            f"'{folder / 'images'}' lacks {len(missing)} of the images that the tables list, "
            f"such as '{missing[0]}'"
        )
    note_left_out(missing, f"listed images that '{folder / 'images'}' lacks")
    return files_source(folder, list(pictures.values()))
