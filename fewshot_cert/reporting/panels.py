"""What the analyses' figures and tables share."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.protocol.intervals import Estimate
from fewshot_cert.reporting.exhibits import Chart
from fewshot_cert.reporting.series import bound_name
from fewshot_cert.reporting.tables import formatted

RADIUS_LABEL = "ℓ2 radius (pixels in [0, 1])"
_MOST_COLUMNS, _MOST_ROWS = 3, 3
_TITLE_WIDTH = 46


def panels(titles: Sequence[str], *, columns: int | None = None) -> tuple[Figure, list[Axes]]:
    """A figure with one titled, gridded panel for each title."""
    columns = columns or min(len(titles), _MOST_COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(7, 4.4 * columns), 3.4 * rows + 1), layout="constrained")
    every = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(every, titles, strict=True):
        lines = (textwrap.fill(line, _TITLE_WIDTH) for line in title.splitlines())
        axes.set_title("\n".join(lines), fontsize="medium", parse_math=False)
        axes.grid(alpha=0.3)
    return figure, every


def paged_charts(
    heading: tuple[str, str, str],
    titled: Sequence[tuple[str, Json]],
    draw: Callable[[Axes, Json], None],
    *,
    columns: int,
) -> Iterator[Chart]:
    """A panel for each result, on as many charts as it takes. `heading` is name, title and note."""
    name, title, note = heading
    columns = min(columns, _MOST_COLUMNS)
    for page, start in enumerate(range(0, len(titled), columns * _MOST_ROWS), 1):
        titles, results = zip(*titled[start : start + columns * _MOST_ROWS], strict=True)
        figure, every = panels(titles, columns=columns)
        for axes, result in zip(every, results, strict=True):
            draw(axes, result)
        legend_below(figure)
        yield Chart(f"{name}_{page}" if page > 1 else name, title, note, figure)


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
    return bound_name(result["rule"], result["bound"])


def percent(estimate: Json) -> str:
    """A stored share and its interval."""
    return formatted(Estimate(**estimate))


def percents(estimates: Sequence[Json]) -> list[float]:
    return [100 * estimate["value"] for estimate in estimates]


def radius_header(radii: Sequence[float]) -> list[str]:
    return ["", *(f"r = {radius:g}" for radius in radii)]
