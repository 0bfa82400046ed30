"""The names of a run's records, and how they are written: versioned JSON, and CSV."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fewshot_cert.atomic import write_text
from fewshot_cert.errors import InputError

FORMAT = 1
OWN_IMAGES = "own_images"  # a key of the summary of a run that has no benchmark
RUN, SUMMARY, CERTIFICATES = "run.json", "summary.json", "certificates.csv"
ANALYSES = {name: f"{name}.json" for name in ("attacks", "audit", "randomized")}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format"] > FORMAT
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"'{path}' is damaged, or fewshot_cert didn't write it") from error
    if is_newer:
        raise InputError(f"'{path}' is in a newer format than this version's: upgrade fewshot_cert")
    return dict(content)


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys, as on the command line."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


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


class MetricsLog:
    """It has one row a step. So a resumed run, which logs some steps again, gives the same file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "logs" / "metrics.csv"
        self.rows: dict[int, dict[str, float]] = {}
        try:
            for row in read_csv(self._path) if self._path.exists() else ():
                step = int(row.pop("step"))
                self.rows[step] = {name: float(value) for name, value in row.items() if value}
        except (ValueError, KeyError) as error:
            raise InputError(f"'{self._path}' is damaged: move it away to go on") from error

    def add(self, metrics: Mapping[str, float], step: int) -> None:
        self.rows.setdefault(step, {}).update((name, float(v)) for name, v in metrics.items())
        names = sorted({name for row in self.rows.values() for name in row})
        rows = [[step, *map(row.get, names)] for step, row in sorted(self.rows.items())]
        self._path.parent.mkdir(exist_ok=True)
        write_csv(self._path, [["step", *names], *rows])
