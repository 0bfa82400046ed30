"""The table of certified accuracy, as Markdown that also reads well in a terminal."""

from collections.abc import Sequence

from tabulate import tabulate

from fewshot_cert.evaluation.estimates import Estimate
from fewshot_cert.evaluation.results import Result


def results_table(results: Sequence[Result], *, stopped_early: bool) -> str:
    """One column for each bound, with 95% intervals in brackets."""
    rows = [
        [f"certified at r = {radius:g}, %", *(formatted(r.certified_accuracy[i]) for r in results)]
        for i, radius in enumerate(results[0].radii)
    ]
    if not stopped_early:  # then the radii are only as large as was asked
        rows.append(["mean certified radius", *(formatted(r.mean_radius, 1, 3) for r in results)])
    rows.append(["abstained, %", *(formatted(r.abstention_rate) for r in results)])
    rows.append(["samples a query", *(f"{r.samples.value:,.0f}" for r in results)])
    return tabulate(rows, ["", *map(series_name, results)], "github", disable_numparse=True)


def series_name(result: Result) -> str:
    name = f"{result.rule} rule"
    return name if result.bound == result.rule else f"{name} ({result.bound})"


def formatted(estimate: Estimate, scale: int = 100, digits: int = 1) -> str:
    """The value and its interval, by default in percent."""
    value = f"{scale * estimate.value:.{digits}f}"
    if estimate.low is None or estimate.high is None:
        return value
    return f"{value} [{scale * estimate.low:.{digits}f}, {scale * estimate.high:.{digits}f}]"
