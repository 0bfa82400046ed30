"""The report's tables."""

from collections.abc import Callable, Sequence
from dataclasses import astuple

import numpy as np

from fewshot_cert.protocol.intervals import Estimate
from fewshot_cert.protocol.metrics import CertifiedAccuracy, MeanCertifiedRadius, Result
from fewshot_cert.protocol.protocol import RADII_IN_SIGMAS
from fewshot_cert.reporting.exhibits import Table
from fewshot_cert.reporting.series import Comparison, Series, bound_name, heading, in_order

_ACCURACY = (
    "certified_accuracy",
    "Certified accuracy",
    "The share of queries with the right label and a radius above r. An abstention is a failure. "
    "95% intervals are in brackets.",
)
_IN_SIGMAS = [
    f"{r}σ" if r > 1 else "σ" if r == 1 else f"σ/{1 / r:g}" if r else "0" for r in RADII_IN_SIGMAS
]


def results_table(results: Sequence[Result], *, stopped_early: bool) -> Table:
    """One run, with a column for each bound."""
    rows = [
        [f"certified at r = {radius:g}, %", *(formatted(r.certified_accuracy[i]) for r in results)]
        for i, radius in enumerate(results[0].radii)
    ]
    if not stopped_early:  # then the radii are only as large as was asked
        rows.append(["mean certified radius", *(formatted(r.mean_radius, 1, 3) for r in results)])
    rows.append(["abstained, %", *(formatted(r.abstention_rate) for r in results)])
    rows.append(["samples a query", *(f"{r.samples.value:,.0f}" for r in results)])
    return Table(*_ACCURACY, ["", *(bound_name(r.rule, r.bound) for r in results)], rows)


def sweep_table(comparison: Comparison) -> Table:
    """Several runs, with a row for each run and bound."""
    figures = [_figures(series) for series in comparison.series]
    columns = list(dict.fromkeys(column for row in figures for column in row))
    rows = [
        [*map(series.cell, comparison.keys), *(row.get(column, "–") for column in columns)]
        for series, row in zip(comparison.series, figures, strict=True)
    ]
    return Table(*_ACCURACY, [*map(heading, comparison.keys), *columns], rows)


def time_table(comparison: Comparison) -> Table:
    def seconds(series: Series) -> str:
        times = series.run.summary["seconds_an_image"][series.outcomes.bound]
        return f"{times['mean']:.3f} ± {times['deviation']:.3f}"

    devices = ", ".join(dict.fromkeys(s.run.summary["device"] for s in comparison.series))
    note = (
        "Mean ± standard deviation, in seconds, of what one certificate would take with draws of "
        f"its own, on {devices}."
    )
    return Table("time_per_image", "Time per image", note, *_pivot(comparison, "n", seconds))


def abstention_table(comparison: Comparison) -> Table:
    cells = _pivot(comparison, "alpha", lambda series: formatted(series.result.abstention_rate))
    note = "The share of queries that get no label, in %, with 95% intervals."
    return Table("abstentions", "Abstentions", note, *cells)


def class_table(run: Sequence[Series]) -> Table:
    """One run, with a row for each class."""
    labels, classes, counts = np.unique(
        run[0].outcomes.labels, return_inverse=True, return_counts=True
    )
    columns = {"class": labels.tolist(), "queries": [f"{count:,}" for count in counts]}
    for series in run:
        name, radius = series.cell("bound"), series.result.radii[0]
        hits = np.bincount(classes, CertifiedAccuracy(radius).per_query(series.outcomes))
        columns[f"{name}: r = {radius:g}, %"] = [f"{v:.1f}" for v in 100 * hits / counts]
        if not series.stopped_early:
            radii = np.bincount(classes, MeanCertifiedRadius().per_query(series.outcomes))
            columns[f"{name}: mean radius"] = [f"{v:.3f}" for v in radii / counts]
    note = "Certified accuracy of each class. With so few queries, these are rough."
    rows = list(zip(*columns.values(), strict=True))
    return Table("classes", "By class", note, list(columns), rows)


def formatted(estimate: Estimate, scale: int = 100, digits: int = 1, sign: str = "") -> str:
    """The value and its interval, by default in percent."""
    value, low, high = (
        None if each is None else f"{scale * each:{sign}.{digits}f}" for each in astuple(estimate)
    )
    return f"{value} [{low}, {high}]" if low and high else str(value)


def _figures(series: Series) -> dict[str, str]:
    result = series.result
    radii = [f"{radius:g}" for radius in result.radii] if series.stopped_early else _IN_SIGMAS
    pairs = zip(radii, result.certified_accuracy, strict=True)
    figures = {f"r = {radius}, %": formatted(estimate) for radius, estimate in pairs}
    if not series.stopped_early:
        figures["mean radius"] = formatted(result.mean_radius, 1, 3)
    return figures


def _pivot(
    comparison: Comparison, key: str, cell: Callable[[Series], str]
) -> tuple[list[str], list[list[str]]]:
    """A header and rows, with a column for each value of `key`."""
    keys = comparison.keys_but(key)
    columns = dict.fromkeys(series.named([key]) for series in in_order(comparison.series, key))
    rows = []
    for group in comparison.groups(keys):
        cells = {series.named([key]): cell(series) for series in group}
        rows.append([*map(group[0].cell, keys), *(cells.get(column, "–") for column in columns)])
    return [*map(heading, keys), *columns], rows
