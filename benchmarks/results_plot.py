"""Draw docs/results.png from the runs that docs/results.md lists.

python -m benchmarks.results_plot outputs
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewshot_cert.protocol.metrics import Result
from fewshot_cert.reporting.records import read_run

RADII = np.linspace(0, 2.6, 131)  # in units of σ
# 5-shot, in %, recomputed from the logs of Pautov et al. (2022) with abstentions as failures.
PUBLISHED_RADII = 0, 0.25, 0.5, 1, 2
PUBLISHED = {"mini": (39.2, 21.0, 10.6, 2.4, 0.6), "cifar": (59.6, 44.6, 25.0, 5.0, 1.4)}
ROBUST = {"median": ("robust, median rule", "C1"), "quantile": ("robust, mean rule", "C0")}
PLAIN = {
    "quantile": ("paper's recipe, quantile", "C2"),
    "lipschitz": ("paper's recipe, lipschitz", "C3"),
}


def draw(axes: Axes, folder: Path, styles: dict[str, tuple[str, str]]) -> None:
    run = read_run(folder, folder.name)
    radii = (RADII * run.summary["settings"]["sigma"]).tolist()
    by_bound = {outcomes.bound: outcomes for outcomes in run.outcomes}
    for bound, (label, colour) in styles.items():
        shares = Result.of(by_bound[bound], radii).certified_accuracy
        value, low, high = 100 * np.array([(e.value, e.low, e.high) for e in shares]).T
        axes.plot(RADII, value, label=label, color=colour)
        axes.fill_between(RADII, low, high, color=colour, alpha=0.15, linewidth=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", type=Path)
    outputs = parser.parse_args().outputs
    figure = Figure(figsize=(9.6, 7), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey=True)
    sets = ("mini", "miniImageNet", 84, 0.225), ("cifar", "CIFAR-FS", 32, 0.2)
    for (name, title, side, sigma), (ours, theirs) in zip(sets, grid.T, strict=True):
        draw(ours, outputs / name, ROBUST)
        ours.set_title(f"{title}, {side}×{side}, σ = 0.25")
        draw(theirs, outputs / f"{name}_paper" / "1", ROBUST)  # the 5-shot job
        if name == "mini":
            draw(theirs, outputs / "mini_plain" / "1", PLAIN)
        theirs.plot(PUBLISHED_RADII, PUBLISHED[name], "ko", label="published", clip_on=False)
        theirs.set(title=f"{title}, 84×84, σ = {sigma}", xlabel="radius ÷ σ")
    for axes in grid.flat:
        axes.set(xlim=(0, RADII[-1]), ylim=(0, 100), ylabel="certified accuracy, %")
        axes.label_outer()
        axes.grid(alpha=0.3)
        axes.legend(loc="upper right", fontsize="small")
    figure.savefig(Path(__file__).parents[1] / "docs" / "results.png", dpi=110)


if __name__ == "__main__":
    main()
