"""Split tables and class lists, as editors and spreadsheets save them."""

import csv
import io
from pathlib import Path

import charset_normalizer

from fewshot_cert.errors import InputError
from fewshot_cert.images.files import class_name

_COLUMNS = ("filename", "label")
_HEADER_WITHIN = 20  # lines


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
