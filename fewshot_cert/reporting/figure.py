"""The plot of certified accuracy against radius."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from fewshot_cert.atomic import replacing
from fewshot_cert.evaluation.protocol import Protocol, Record
from fewshot_cert.evaluation.results import results
from fewshot_cert.reporting.table import series_name

_CURVE_POINTS = 200


def plot_certified_accuracy(
    path: Path, records: Sequence[Record], protocol: Protocol, *, title: str
) -> None:
    """Curves with 95% bands or, after an early stop, points at the radii that were asked."""
    found = (r.certificate.radius for r in records if r.certificate.radius < math.inf)
    furthest = 1.05 * max(protocol.sigma, max(found, default=0))
    radii = protocol.goal.radii or np.linspace(0, furthest, _CURVE_POINTS).tolist()
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    axes = figure.subplots()
    for result in results(records, radii):
        value, low, high = (
            100 * np.array([(e.value, e.low, e.high) for e in result.certified_accuracy]).T
        )
        name = series_name(result)
        if protocol.goal.radii:
            axes.errorbar(radii, value, (value - low, high - value), fmt="o", capsize=3, label=name)
        else:
            (line,) = axes.plot(radii, value, label=name)
            axes.fill_between(radii, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
            axes.set_xlim(0, furthest)
    axes.set(xlabel="ℓ2 radius (pixels in [0, 1])", ylabel="certified accuracy, %", ylim=(0, 100))
    axes.set_title(title, fontsize="medium", parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(title="with 95% intervals")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=150)
