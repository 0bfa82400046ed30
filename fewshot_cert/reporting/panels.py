"""What the analyses' figures and tables share."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewshot_cert.evaluation.estimates import Estimate
from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.table import formatted

RADIUS_LABEL = "ℓ2 radius (pixels in [0, 1])"
_MOST_COLUMNS = 3


def panels(titles: Sequence[str], *, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with one titled, gridded panel for each title."""
    columns = columns or min(len(titles), _MOST_COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(7, 4.4 * columns), 3.4 * rows + 1), layout="constrained")
    every = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(every, titles, strict=True):
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.grid(alpha=0.3)
    return figure, every


def legend_below(figure: Figure) -> None:
    """One legend for all the panels, with each label once."""
    entries = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    columns = 2 if figure.get_figwidth() < 8 else 4
    figure.legend(
        entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
    )


def rule_name(result: Json) -> str:
    rule, bound = result["rule"], result["bound"]
    return f"{rule} rule" if rule == bound else f"{rule} rule ({bound})"


def percent(estimate: Json) -> str:
    """A stored share and its interval."""
    return formatted(Estimate(**estimate))


def percents(estimates: Sequence[Json]) -> list[float]:
    return [100 * estimate["value"] for estimate in estimates]


def radius_header(radii: Sequence[float]) -> list[str]:
    return ["", *(f"r = {radius:g}" for radius in radii)]
