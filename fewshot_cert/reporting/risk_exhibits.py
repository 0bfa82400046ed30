"""The randomized classifier's risk, bounds, mode and generalisation, against radius."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.exhibits import Chart, Exhibit, Table
from fewshot_cert.reporting.panels import (
    RADIUS_LABEL,
    legend_below,
    paged_charts,
    panels,
    percent,
    percents,
    radius_header,
)

_ANOTHER_CLASSIFIER = (
    "The randomized classifier answers from one noisy draw. It is not the smoothed classifier, and "
    "no certificate is about it."
)
_CHART = ("randomized_risk", "Randomized classifier: risk", _ANOTHER_CLASSIFIER)
_BOUNDS_TITLE = "Randomized classifier: bounds"
# One colour for each line of argument, in both panels.
_BOUNDS = {
    "total_variation": ("total variation", "tab:orange", "-"),
    "renyi": ("Rényi, best order", "tab:green", "-"),
    "entropy": ("entropy", "tab:purple", "-"),
    "gaussian": ("Gaussian", "tab:blue", "-"),
    "gaussian_per_query": ("Gaussian, query by query", "tab:blue", "--"),
}


def risk_exhibits(summary: Json) -> list[Exhibit]:
    """From what `summarise_risk` gave."""
    return [_chart(summary), _risk_table(summary), _robustness_table(summary)]


def risk_comparison(runs: Mapping[str, Json]) -> list[Exhibit]:
    """Several named runs side by side. Each run's own report has its mode and generalisation."""
    titled = [(f"{run}\n{_subject(summary)}", summary) for run, summary in runs.items()]
    rows = [
        [run, f"{summary['sigma']:g}", f"{radius:g}", percent(summary["risk"])]
        + [percent(summary["attacked_risk"][index])]
        + [f"{100 * summary['at_radii']['bounds'][name][index]:.1f}" for name in _BOUNDS]
        for run, summary in runs.items()
        for index, radius in enumerate(summary["radii"])
    ]
    header = ["run", "σ", "radius", "risk", "under PGD", *(name for name, *_ in _BOUNDS.values())]
    note = f"{_ANOTHER_CLASSIFIER} Risks and their upper bounds are in %."
    return [
        *paged_charts(_CHART, titled, _draw_risk, columns=len(runs)),
        Table("randomized_bounds", _BOUNDS_TITLE, note, header, rows),
    ]


def _subject(summary: Json) -> str:
    return f"randomized classifier, σ = {summary['sigma']:g}, {summary['queries']:,} queries"


def _chart(summary: Json) -> Chart:
    figure, (risk, mode) = panels(["Adversarial risk and its bounds", "Mode proved unchanged"])
    figure.suptitle(f"The {_subject(summary)}: one noisy draw, not the smoothed classifier")
    _draw_risk(risk, summary)
    _draw_curves(mode, summary, "mode_preserved")
    mode.set_ylabel("queries, %")
    legend_below(figure)
    return Chart(*_CHART, figure)


def _draw_risk(axes: Axes, summary: Json) -> None:
    _draw_curves(axes, summary, "bounds")
    axes.axhline(100 * summary["risk"]["value"], color="gray", ls=":", label="risk, unattacked")
    attacked = percents(summary["attacked_risk"])
    axes.plot(summary["radii"], attacked, "o", color="tab:red", label="risk under PGD")
    axes.set_ylabel("wrong draws, %")


def _draw_curves(axes: Axes, summary: Json, kind: str) -> None:
    radii = summary["curves"]["radii"]
    for name, values in summary["curves"][kind].items():
        label, colour, style = _BOUNDS[name]
        axes.plot(radii, 100 * np.array(values), style, color=colour, label=f"bound: {label}")
    axes.set(xlabel=RADIUS_LABEL, ylim=(0, 101), xlim=(0, 1.02 * radii[-1]))


def _risk_table(summary: Json) -> Table:
    at_radii = summary["at_radii"]
    rows = [["risk under PGD, %", *map(percent, summary["attacked_risk"])]]
    for name, values in at_radii["bounds"].items():
        rows.append([f"bound: {_BOUNDS[name][0]}, %", *_cells(values, scale=100, digits=1)])
    rows.append(["best Rényi order", *_cells(at_radii["renyi_order"], digits=2)])
    note = (
        f"{_ANOTHER_CLASSIFIER} Unattacked, its risk is {percent(summary['risk'])} %. The bounds "
        f"are about these {summary['queries']:,} queries, include the error of {summary['n']:,} "
        f"draws at each, and all hold with probability 1 − {summary['alpha']:g}. Brackets are 95% "
        "intervals for the error of the draws alone."
    )
    return Table("randomized_bounds", _BOUNDS_TITLE, note, radius_header(summary["radii"]), rows)


def _robustness_table(summary: Json) -> Table:
    at_radii, generalisation = summary["at_radii"], summary["generalisation"]
    divergences = {
        "total variation": "total_variation",
        "Rényi divergence, over its order": "kullback_leibler",
        "total variation that the Rényi divergence implies": "total_variation_from_renyi",
    }
    rows = [[label, *_cells(at_radii[key])] for label, key in divergences.items()]
    for name, shares in at_radii["mode_preserved"].items():
        label = f"mode unchanged, by the {_BOUNDS[name][0]} bound, %"
        rows.append([label, *_cells(shares, scale=100, digits=1)])
    covered = f"balls that cover {generalisation['inputs']:g} queries"
    rows.append([covered, *(f"{balls:g}" for balls in generalisation["balls"])])
    gaps = {"generalisation gap": "gap", "generalisation gap + risk gap": "adversarial_gap"}
    for label, key in gaps.items():
        pairs = zip(generalisation[key]["values"], generalisation[key]["vacuous"], strict=True)
        rows.append([label, *(f"{gap:.2f}{' (says nothing)' * empty}" for gap, empty in pairs)])
    note = (
        f"{_ANOTHER_CLASSIFIER} A generalisation gap says nothing once it brings the risk to 1, as "
        "is usual on images. It assumes independent, identically distributed queries, and is "
        "worked out for each episode's classifier by itself."
    )
    title = "Randomized classifier: robustness and generalisation"
    return Table("randomized_robustness", title, note, radius_header(summary["radii"]), rows)


def _cells(values: Sequence[float], *, scale: int = 1, digits: int = 3) -> list[str]:
    return [f"{scale * value:.{digits}f}" for value in values]
