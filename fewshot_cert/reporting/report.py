"""The report on one run or many, from their records alone."""

import os
from collections.abc import Sequence
from pathlib import Path

from fewshot_cert.errors import InputError
from fewshot_cert.images.files import is_own_report
from fewshot_cert.protocol.intervals import Estimate
from fewshot_cert.reporting.analyses import analysis_exhibits, audit_lines
from fewshot_cert.reporting.charts import accuracy_charts, sample_charts
from fewshot_cert.reporting.exhibits import Exhibit, Table, plain_text, printable
from fewshot_cert.reporting.formats import flattened
from fewshot_cert.reporting.page import FILES, PAGE, write_page
from fewshot_cert.reporting.paper_tables import paper_tables
from fewshot_cert.reporting.records import RunRecord
from fewshot_cert.reporting.series import Comparison
from fewshot_cert.reporting.tables import (
    abstention_table,
    class_table,
    formatted,
    results_table,
    sweep_table,
    time_table,
)
from fewshot_cert.smoothing.certificate import poison_in_words

_SPLITS = {"test": "test", "val": "validation"}


class Report:
    """`remarks` say what it lacks, such as a job that failed."""

    def __init__(self, runs: Sequence[RunRecord], remarks: Sequence[str] = ()) -> None:
        self._runs, self.comparison = runs, Comparison(runs)
        noted = dict.fromkeys(line for run in runs for line in run.summary.get("remarks", ()))
        series, remarks = self.comparison.series, [*audit_lines(runs), *noted, *remarks]
        self.title = ", ".join(dict.fromkeys(one.cell("data") for one in series))
        if len(runs) == 1:
            self._lines = [*_description(self.comparison), *remarks]
            self._table = results_table(
                [s.result for s in series], stopped_early=series[0].stopped_early
            )
        else:
            shared = ["image_size", "ways", "shots", "sigma", "alpha", "n", "episodes", "queries"]
            shared += ["poisoned"] * bool(series[0].settings.get("poisoned"))
            common = series[0].named(key for key in shared if key not in self.comparison.keys)
            splits = " and ".join(dict.fromkeys(_SPLITS[one.cell("split")] for one in series))
            self._lines = [f"{len(runs)} runs on {splits} classes: {common}", *remarks]
            self._table = sweep_table(self.comparison)

    def __str__(self) -> str:
        head = "\n".join(map(printable, [self.title, *self._lines]))
        return f"{head}\n\n{plain_text(self._table)}\n\n95% intervals are in brackets."

    def write(self, folder: Path) -> None:
        require_room_for_a_report(folder)
        write_page(folder, self.title, self._lines, self._exhibits())

    def _exhibits(self) -> list[Exhibit]:
        comparison = self.comparison
        return [
            self._table,
            *paper_tables(comparison),
            *(
                chart
                for key in ("sigma", "n", *{"poisoned"} & {*comparison.keys}, "bound")
                for chart in accuracy_charts(comparison, key)
            ),
            *analysis_exhibits(comparison),
            time_table(comparison),
            abstention_table(comparison),
            *sample_charts(comparison),
            *([class_table(comparison.series)] if len(self._runs) == 1 else []),
            _settings_table(self._runs),
        ]


def require_room_for_a_report(folder: Path) -> None:
    """Only an earlier report of this kind is replaced, since it can be made again."""
    taken = [path for path in (folder / PAGE, folder / FILES) if os.path.lexists(path)]
    if taken and not is_own_report(folder / PAGE):
        raise InputError(
            f"'{taken[0]}' is not an earlier report on benchmark runs, and would be overwritten: "
            "move it, or use `fewshot-report` with another --output"
        )


def _description(comparison: Comparison) -> list[str]:
    series = comparison.series[0]
    settings, side = series.settings, series.settings["image_size"]
    budget = "stopping once each radius is settled" if series.stopped_early else series.named(["n"])
    if settings.get("tolerance"):
        budget += f", {series.named(['tolerance'])}"
    plain = formatted(Estimate(**series.run.summary["plain_accuracy"]))
    within, precision = settings["one_alphabet"], series.run.summary["precision"]
    poison = [settings["poisoned"]] if settings.get("poisoned") else []
    arithmetic = "" if precision == "float32" else f", in {precision}"
    pool = f", from a pool of {series.outcomes.images:,} images" if settings["pool"] else ""
    return [
        f"{_SPLITS[settings['split']].title()} classes, {side}×{side}, "
        f"{settings['ways']}-way {settings['shots']}-shot{' within an alphabet' * within}, "
        f"{series.named(['sigma', 'alpha'])}, {budget}{arithmetic}",
        f"{series.result.queries:,} queries in {settings['episodes']:,} episodes{pool}",
        *(
            f"Certificates also hold {poison_in_words(t, settings['poisoned_in_all'])}"
            for t in poison
        ),
        f"Without noise, and so without a guarantee: {plain} % correct",
    ]


def _settings_table(runs: Sequence[RunRecord]) -> Table:
    each = [
        flattened(run.summary["settings"] | {k: run.summary[k] for k in ("commit", "versions")})
        for run in runs
    ]
    rows = [
        [key, "; ".join(dict.fromkeys(str(settings[key]) for settings in each if key in settings))]
        for key in dict.fromkeys(key for settings in each for key in settings)
        if key != "output_dir"
    ]
    return Table("settings", "Settings", "Every value that was used.", ["key", "value"], rows)
