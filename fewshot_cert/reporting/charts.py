"""The report's figures."""

import math
import textwrap
from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fewshot_cert.protocol.metrics import Result
from fewshot_cert.reporting.exhibits import Chart
from fewshot_cert.reporting.series import Comparison, Series, heading

_CURVE_POINTS = 200
_MOST_PANELS = 6
_BINS = 24

Panel = list[Series]


def accuracy_charts(comparison: Comparison, key: str) -> Iterator[Chart]:
    """Certified accuracy against radius, with a curve for each value of `key`."""
    panels = [panel for panel in comparison.panels(key) if len(panel) > 1 or key == "bound"]
    title = f"Certified accuracy by {heading(key)}"
    note = "Bands and bars are 95% intervals. Radii are ℓ2, in pixels scaled to [0, 1]."
    for suffix, figure in _figures(comparison, panels, key, _draw_accuracy):
        yield Chart(f"by_{key}{suffix}", title, note, figure)


def sample_charts(comparison: Comparison) -> Iterator[Chart]:
    """Histograms of the samples that queries took."""
    key = "alpha" if "alpha" in comparison.keys else "bound"
    note = "A query takes more than n samples while its label is in doubt, up to max_samples."
    for suffix, figure in _figures(comparison, comparison.panels(key), key, _draw_samples):
        yield Chart(f"samples{suffix}", "Samples needed", note, figure)


def curve_radii(panel: Panel, points: int = _CURVE_POINTS) -> list[float]:
    """Evenly spaced radii that reach just past the largest certified one."""
    radii = np.concatenate([s.outcomes.radius[s.outcomes.correct] for s in panel])
    furthest = radii[np.isfinite(radii)].max(initial=min(s.settings["sigma"] for s in panel))
    return np.linspace(0, 1.05 * furthest, points).tolist()


def _figures(
    comparison: Comparison, panels: list[Panel], key: str, draw: Callable[[Axes, Panel, str], None]
) -> Iterator[tuple[str, Figure]]:
    for page, start in enumerate(range(0, len(panels), _MOST_PANELS), 1):
        shown = panels[start : start + _MOST_PANELS]
        columns = min(len(shown), 2)
        rows = math.ceil(len(shown) / columns)
        figure = Figure(figsize=(1.4 + 4.4 * columns, 0.3 + 3.3 * rows), layout="constrained")
        for place, panel in enumerate(shown, 1):
            axes = figure.add_subplot(rows, columns, place)
            draw(axes, panel, key)
            keys = dict.fromkeys(["data", *comparison.keys, "shots", "sigma", "alpha", "n"])
            title = panel[0].named(other for other in keys if other != key)
            lines = textwrap.fill(title.replace(" = ", "\0"), 48).replace("\0", " = ")
            axes.set_title(lines, fontsize="medium", parse_math=False)
            axes.grid(alpha=0.3)
            axes.legend()
        yield f"_{page}" if page > 1 else "", figure


def _draw_accuracy(axes: Axes, panel: Panel, key: str) -> None:
    grid = curve_radii(panel)
    for index, series in enumerate(panel):
        result = series.result if series.stopped_early else Result.of(series.outcomes, grid)
        value, low, high = (
            100 * np.array([(e.value, e.low, e.high) for e in result.certified_accuracy]).T
        )
        label, colour = series.named([key]), f"C{index}"
        if series.stopped_early:  # only the radii that were asked are fair
            errors = (value - low, high - value)
            axes.errorbar(result.radii, value, errors, fmt="o", capsize=3, label=label, c=colour)
        else:
            axes.plot(grid, value, label=label, color=colour)
            axes.fill_between(grid, low, high, color=colour, alpha=0.15, linewidth=0)
            axes.margins(x=0)
    axes.set(xlabel="radius", ylabel="certified accuracy, %", ylim=(0, 100))


def _draw_samples(axes: Axes, panel: Panel, key: str) -> None:
    samples = [series.outcomes.samples for series in panel]
    edges = np.geomspace(min(map(min, samples)) / 1.3, max(map(max, samples)) * 1.3, _BINS)
    axes.hist(samples, edges.tolist(), label=[series.named([key]) for series in panel])
    axes.set(xlabel="samples", ylabel="queries", xscale="log", yscale="log")
    axes.set_ylim(0.7, 2 * len(samples[0]))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
        axis.set_minor_formatter(NullFormatter())
