"""Robust accuracy under attack, over the certified accuracy of the same queries."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes

from fewshot_cert.evaluation.predictor import ABSTAINED, CHANGED, HELD
from fewshot_cert.evaluation.tasks import Json
from fewshot_cert.reporting.exhibits import Chart, Exhibit, Table
from fewshot_cert.reporting.panels import (
    RADIUS_LABEL,
    paged_charts,
    percent,
    percents,
    radius_header,
    rule_name,
)

_STYLES = {
    "random": ("random, on the plain model", "tab:gray", "x:"),
    "fgsm": ("FGSM", "tab:green", "^--"),
    "pgd": ("PGD, as in the paper", "tab:orange", "s--"),
    "strong_pgd": ("strong PGD", "tab:red", "o-"),
}
_NOTE = (
    "A query counts if it is right both before and after the attack. The smoothed classifier's "
    "true robust accuracy lies above the certified curve and, but for abstentions, below every "
    "attack on it. Attacks were run only at the marked radii."
)


def attack_exhibits(summary: Json) -> list[Exhibit]:
    """From what `summarise_attacks` gave."""
    results = summary["results"]
    titled = [(rule_name(result), result) for result in results]
    return [*_charts("robust_accuracy", titled, len(titled)), *map(_table, results)]


def attack_comparison(runs: Mapping[str, Json]) -> list[Exhibit]:
    """Several named runs side by side, such as models trained with and without noise."""
    named = [(run, result) for run, summary in runs.items() for result in summary["results"]]
    named.sort(key=lambda pair: rule_name(pair[1]))  # a row of panels for each rule
    titled = [(f"{run}\n{rule_name(result)}", result) for run, result in named]
    attacks = [name for name in _STYLES if any(name in result["attacks"] for _, result in named)]
    rows = [
        [run, rule_name(result), f"{result['sigma']:g}", f"{radius:g}"]
        + [percent(result["certified_accuracy"][index])]
        + [
            percent(result["attacks"][name][HELD][index])
            if name in result["attacks"]
            else "not run"
            for name in attacks
        ]
        for run, result in named
        for index, radius in enumerate(result["radii"])
    ]
    header = ["run", "rule", "σ", "radius", "certified", *(_STYLES[name][0] for name in attacks)]
    note = "Right before and after the attack, in % of all queries, with 95% intervals."
    return [
        *_charts("robust_accuracy_by_run", titled, len(runs)),
        Table("robust_accuracy_table", "Robust accuracy by run", note, header, rows),
    ]


def _charts(name: str, named: list[tuple[str, Json]], columns: int) -> Iterator[Chart]:
    titled = [(f"{title}, σ = {r['sigma']:g}, {r['queries']:,} queries", r) for title, r in named]
    return paged_charts((name, "Accuracy under attack", _NOTE), titled, _draw, columns=columns)


def _draw(axes: Axes, result: Json) -> None:
    curve = result["certified_curve"]
    certified = 100 * np.array(curve["accuracy"])
    axes.fill_between(curve["radii"], certified, color="tab:blue", alpha=0.15, linewidth=0)
    axes.plot(curve["radii"], certified, color="tab:blue", label="certified")
    for name, outcomes in result["attacks"].items():
        label, colour, style = _STYLES[name]
        before = result["plain_accuracy" if name == "random" else "accuracy"]
        held = percents([before, *outcomes[HELD]])
        axes.plot([0, *result["radii"]], held, style, color=colour, label=label, clip_on=False)
    axes.set(xlabel=RADIUS_LABEL, ylabel="accuracy, %", ylim=(0, 100), xlim=(0, None))


def _table(result: Json) -> Table:
    rows = [["certified", *map(percent, result["certified_accuracy"])]]
    for name, outcomes in result["attacks"].items():
        label = _STYLES[name][0]
        rows.append([f"{label}: still right", *map(percent, outcomes[HELD])])
        rows.append([f"{label}: changed", *map(percent, outcomes[CHANGED])])
        if name != "random":  # the plain model never abstains
            rows.append([f"{label}: abstained", *map(percent, outcomes[ABSTAINED])])
    note = (
        f"In % of all {result['queries']:,} queries, with 95% intervals. Only right ones "
        f"are attacked: {percent(result['accuracy'])} for the smoothed classifier and "
        f"{percent(result['plain_accuracy'])} for the plain model."
    )
    title = f"Robust accuracy, {rule_name(result)}"
    return Table(
        f"robust_accuracy_{result['bound']}", title, note, radius_header(result["radii"]), rows
    )
