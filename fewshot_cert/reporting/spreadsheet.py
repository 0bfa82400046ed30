"""CSV files in which text stays text."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from fewshot_cert.atomic import write_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """As UTF-8, with the byte order mark without which Excel would read it as something else."""
    write_text(path, "\ufeff" + csv_lines(rows))


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run gets a ' in front. None becomes an empty cell."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def read_csv(path: Path) -> list[dict[str, str]]:
    """The rows under the header, with the text that `write_csv` was given."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        header, *rows = ([cell.removeprefix("'") for cell in row] for row in csv.reader(file))
    return [dict(zip(header, row, strict=True)) for row in rows]


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
