"""Tables for a paper, from finished runs: absolute radii, the best σ, seeds, and differences.

Each has a form for readers and a form whose cells are numbers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator

from fewshot_cert.errors import InputError
from fewshot_cert.protocol.intervals import Estimate
from fewshot_cert.protocol.metrics import CertifiedAccuracy
from fewshot_cert.reporting.exhibits import Table
from fewshot_cert.reporting.series import Comparison, Series, heading
from fewshot_cert.reporting.tables import formatted
from fewshot_cert.validation import Options, Radii, listed

_Words = Annotated[list[str], BeforeValidator(listed)]
_AT_LEAST = "≥ marks a run that stopped early at other radii, and so may understate this one."


class Layout(Options):
    """The rows and columns to show. `fewshot_cert.table` explains each setting."""

    radii: Radii = [0.0, 0.25, 0.5, 1.0]
    where: _Words = []
    columns: _Words | None = None
    intervals: bool = True
    over: str = "seed"
    baseline: str | None = None


@dataclass(frozen=True)
class _Cell:
    text: str
    numbers: dict[str, float | None]  # by the ending of their column's name
    understates: bool


_Row = tuple[dict[str, Any], Series, list[_Cell]]  # columns of its own, its settings, its figures


def paper_table(name: str, comparison: Comparison, layout: Layout) -> Table:
    if name not in _TABLES:
        raise InputError(f"there is no table {name!r}: choose from {', '.join(_TABLES)}")
    return _TABLES[name](comparison, layout)


def paper_tables(comparison: Comparison) -> list[Table]:
    """Those that these runs allow, with the default layout."""
    allowed = {
        "radii": True,
        "envelope": "sigma" in comparison.keys,
        "seeds": "seed" in comparison.keys,
    }
    return [paper_table(name, comparison, Layout()) for name, is_so in allowed.items() if is_so]


def _radii(comparison: Comparison, layout: Layout) -> Table:
    rows: list[_Row] = [
        ({}, one, [_accuracy(one, radius, layout) for radius in layout.radii])
        for one in comparison.series
    ]
    note = "In %. A radius that a run can't reach counts as 0."
    title = "Certified accuracy at fixed radii"
    return _table("radii", title, _with_intervals(note, layout), comparison.keys, rows, layout)


def _envelope(comparison: Comparison, layout: Layout) -> Table:
    def best(group: list[Series], radius: float) -> _Cell:
        one = max(group, key=lambda s: (_hits(s, radius).mean(), -s.settings["sigma"]))
        cell, sigma = _accuracy(one, radius, layout), one.settings["sigma"]
        understates = any(_understates(each, radius) for each in group)
        if not cell.numbers[""]:
            return _Cell(cell.text, cell.numbers | {"_sigma": None}, understates)
        return _Cell(f"{cell.text} (σ = {sigma:g})", cell.numbers | {"_sigma": sigma}, understates)

    _require_several(comparison, "sigma")
    keys = comparison.telling(given=["sigma"])  # each σ may have its own weights
    rows: list[_Row] = [
        ({}, group[0], [best(group, radius) for radius in layout.radii])
        for group in comparison.groups(keys)
    ]
    note = (
        "In %. Each cell takes the one σ that is best for that radius on these queries; σ was not "
        "chosen for each query. So no one classifier gives a whole row."
    )
    return _table(
        "envelope", "The envelope over σ", _with_intervals(note, layout), keys, rows, layout
    )


def _seeds(comparison: Comparison, layout: Layout) -> Table:
    def spread(group: list[Series], radius: float) -> _Cell:
        values = [100 * float(_hits(one, radius).mean()) for one in group]
        mean, deviation = fmean(values), stdev(values) if group[1:] else None
        text = f"{mean:.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")
        understates = any(_understates(each, radius) for each in group)
        return _Cell(text, {"": mean, "_deviation": deviation}, understates)

    _require_several(comparison, layout.over)
    keys = comparison.telling(ignored=[layout.over, "run"])
    rows: list[_Row] = [
        ({"runs": len(group)}, group[0], [spread(group, radius) for radius in layout.radii])
        for group in comparison.groups(keys)
    ]
    note = f"In %: the mean ± the standard deviation of runs that differ in `{layout.over}`."
    return _table("seeds", "Certified accuracy over several runs", note, keys, rows, layout)


def _paired(comparison: Comparison, layout: Layout) -> Table:
    def difference(one: Series, other: Series, radius: float) -> _Cell:
        gains = _hits(one, radius).astype(float) - _hits(other, radius)
        if _understates(one, radius) or _understates(other, radius):
            raise InputError(
                f"a run stopped early and wasn't asked for radius {radius:g}, so a difference "
                "there would be unfair: choose `radii` that all were asked for"
            )
        return _estimated(one.outcomes.clusters.difference(gains), layout, sign="+")

    rows: list[_Row] = []
    for one, other in _pairs(comparison, layout.baseline):
        unlike = [key for key in comparison.keys if one.cell(key) != other.cell(key)]
        cells = [difference(one, other, radius) for radius in layout.radii]
        rows.append(({"less": other.named(unlike)}, one, cells))
    note = "In points of certified accuracy, on the same queries of the same episodes."
    title = "Paired differences"
    return _table("paired", title, _with_intervals(note, layout), comparison.keys, rows, layout)


_TABLES: dict[str, Callable[[Comparison, Layout], Table]] = {
    "radii": _radii,
    "envelope": _envelope,
    "seeds": _seeds,
    "paired": _paired,
}


def _pairs(comparison: Comparison, baseline: str | None) -> Iterator[tuple[Series, Series]]:
    """Each other series, with the baseline on its queries that it shares most settings with."""
    if baseline is None:
        raise InputError("a difference needs a `baseline`, such as bound=cohen")
    baselines = comparison.matching(baseline)
    if not (others := [one for one in comparison.series if one not in baselines]):
        raise InputError(f"every run has {baseline}, so there is nothing to compare it with")
    for one in others:
        alike = [each for each in baselines if each.outcomes.queries == one.outcomes.queries]
        if not alike:
            raise InputError(
                f"no run with {baseline} has the queries of '{one.run.name}': pairs need the same "
                "data, seed and episodes. Leave it out with `where`"
            )
        shared = [sum(each.cell(k) == one.cell(k) for k in comparison.keys) for each in alike]
        if shared.count(max(shared)) > 1:
            raise InputError(f"several runs with {baseline} suit '{one.run.name}': narrow `where`")
        yield one, alike[shared.index(max(shared))]


def _require_several(comparison: Comparison, key: str) -> None:
    if len(comparison.groups([key])) < 2:
        raise InputError(f"all these runs have the same `{key}`: add runs with another")


def _hits(series: Series, radius: float) -> NDArray[np.bool_]:
    return CertifiedAccuracy(radius).per_query(series.outcomes)


def _understates(series: Series, radius: float) -> bool:
    return series.stopped_early and radius not in series.result.radii


def _accuracy(series: Series, radius: float, layout: Layout) -> _Cell:
    cell = _estimated(series.outcomes.clusters.share(_hits(series, radius).astype(float)), layout)
    return _Cell(cell.text, cell.numbers, _understates(series, radius))


def _estimated(estimate: Estimate, layout: Layout, sign: str = "") -> _Cell:
    ends = {"_low": estimate.low, "_high": estimate.high} if layout.intervals else {}
    shown = estimate if layout.intervals else Estimate(estimate.value, None, None)
    numbers = {end: v and 100 * v for end, v in ({"": estimate.value} | ends).items()}
    return _Cell(formatted(shown, sign=sign), numbers, False)


def _with_intervals(note: str, layout: Layout) -> str:
    return f"{note} 95% intervals are in brackets." if layout.intervals else note


def _table(
    name: str, title: str, note: str, keys: Sequence[str], rows: Sequence[_Row], layout: Layout
) -> Table:
    keys = keys if layout.columns is None else layout.columns
    for key in keys:
        if not any(key in series.settings for _, series, _ in rows):
            raise InputError(f"the runs have no setting {key!r} to show as a column")
    understates = any(cell.understates for *_, cells in rows for cell in cells)
    header = [*map(heading, keys), *rows[0][0], *(f"r = {radius:g}" for radius in layout.radii)]
    shown = [
        [
            *map(one.cell, keys),
            *map(str, own.values()),
            *("≥ " * c.understates + c.text for c in cells),
        ]
        for own, one, cells in rows
    ]
    records = [
        {key: one.settings.get(key) for key in keys}
        | own
        | dict(_numbers(layout.radii, cells, flagged=understates))
        for own, one, cells in rows
    ]
    return Table(
        name, title, f"{note} {_AT_LEAST}" if understates else note, header, shown, records
    )


def _numbers(
    radii: Iterable[float], cells: Iterable[_Cell], *, flagged: bool
) -> Iterator[tuple[str, float | None]]:
    for radius, cell in zip(radii, cells, strict=True):
        numbers = cell.numbers | ({"_at_least": int(cell.understates)} if flagged else {})
        for ending, value in numbers.items():
            yield f"r{radius:g}{ending}", value and round(value, 4)
