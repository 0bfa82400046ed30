"""The randomized classifier's risk, bounds, mode and generalisation, against radius."""

from collections.abc import Sequence

import numpy as np

from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.exhibits import Chart, Exhibit, Table
from fewshot_cert.reporting.panels import (
    RADIUS_LABEL,
    legend_below,
    panels,
    percent,
    percents,
    radius_header,
)

_ANOTHER_CLASSIFIER = (
    "The randomized classifier answers from one noisy draw. It is not the smoothed classifier, and "
    "no certificate is about it."
)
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


def _chart(summary: Json) -> Chart:
    curves, radii = summary["curves"], summary["curves"]["radii"]
    figure, (risk, mode) = panels(["Adversarial risk and its bounds", "Mode proved unchanged"])
    figure.suptitle(
        f"Randomized classifier (one noisy draw, not the smoothed classifier): "
        f"σ = {summary['sigma']:g}, {summary['queries']:,} queries"
    )
    for axes, series in ((risk, curves["bounds"]), (mode, curves["mode_preserved"])):
        for name, values in series.items():
            label, colour, style = _BOUNDS[name]
            axes.plot(radii, 100 * np.array(values), style, color=colour, label=f"bound: {label}")
        axes.set(xlabel=RADIUS_LABEL, ylim=(0, 101), xlim=(0, 1.02 * radii[-1]))
    risk.axhline(100 * summary["risk"]["value"], color="gray", ls=":", label="risk, unattacked")
    attacked = percents(summary["attacked_risk"])
    risk.plot(summary["radii"], attacked, "o", color="tab:red", label="risk under PGD")
    risk.set_ylabel("wrong draws, %")
    mode.set_ylabel("queries, %")
    legend_below(figure)
    return Chart("randomized_risk", "Randomized classifier: risk", _ANOTHER_CLASSIFIER, figure)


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
    title = "Randomized classifier: adversarial risk"
    return Table("randomized_risk", title, note, radius_header(summary["radii"]), rows)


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
