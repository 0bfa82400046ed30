"""A run's metrics, by step, in a CSV file."""

from collections.abc import Mapping
from pathlib import Path

from fewshot_cert.errors import InputError
from fewshot_cert.reporting.spreadsheet import read_csv, write_csv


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
