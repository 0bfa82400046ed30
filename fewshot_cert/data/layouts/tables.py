"""Layouts in which text files list the images: CUB's own, and a table for each split.

The text is read as editors and spreadsheets save it.
"""

import csv
import io
import os
from pathlib import Path

import charset_normalizer

from fewshot_cert.data.layouts import Known
from fewshot_cert.data.source import Picture, Source, declared_splits, files_source
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import all_files, class_name, note_left_out, split_named, visible

_COLUMNS = ("filename", "label")
_HEADER_WITHIN = 20  # lines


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


def listed_birds(folder: Path, known: Known) -> Source | None:
    if not ((folder / "images.txt").is_file() and (folder / "images").is_dir()):
        return None
    lines = filter(None, map(str.strip, read_lines(folder / "images.txt")))
    listed = [folder / "images" / line.split(maxsplit=1)[-1].replace("\\", "/") for line in lines]
    present = {path: path.is_file() for path in listed}
    note_left_out([str(path) for path in listed if not present[path]], "listed but absent images")
    return files_source(
        folder, [Picture(p.parent.name, str(p), str(p)) for p, there in present.items() if there]
    )


def read_lines(path: Path) -> list[str]:
    text = charset_normalizer.from_path(
        path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"], language_threshold=2
    ).best()
    if text is None:
        raise InputError(f"'{path}' is not text: save it as UTF-8")
    return io.StringIO(str(text), newline=None).readlines()


def read_class_list(path: Path) -> list[str]:
    """One class a line."""
    names = (line.strip().rstrip(",;").strip().strip('"') for line in read_lines(path))
    return [class_name(name) for name in names if name]


def read_split_table(path: Path) -> list[tuple[str, str]]:
    """The (file name, label) rows under a header that names those two columns."""
    lines = read_lines(path)
    start, delimiter, header = _find_header(path, lines)
    name_column, label_column = map(header.index, _COLUMNS)
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            cells = [*map(str.strip, row), *[""] * (len(header) - len(row))]
            name, label = cells[name_column], cells[label_column]
            one_line = "\n" not in name + label  # or a quotation mark was left open
            if name and label and one_line and not any(cells[len(header) :]):
                if (name.lower(), label.lower()) != _COLUMNS:  # the header, said again
                    rows.append((name.replace("\\", "/"), class_name(label)))
            elif any(cells):
                raise csv.Error(f"it needs one filename and one label, but has {row}")
    except csv.Error as error:
        raise InputError(f"'{path}', line {start + 1 + reader.line_num}: {error}") from error
    return rows


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for start, line in enumerate(lines[:_HEADER_WITHIN]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:1000]], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if all(header.count(column) == 1 for column in _COLUMNS):
                return start, delimiter, header
    raise InputError(f"'{path}' needs a header line with one column `filename` and one `label`")
