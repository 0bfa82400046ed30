"""The randomized classifier around an ordinary one: a worked example on ten CIFAR-100 classes.

    python -m benchmarks.randomized --data-root DIR [--output DIR] [--sigmas 0.12 0.25 0.5]

For each σ it trains a small network under that noise, then bounds and attacks it.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.ordinary_classifier import TenClasses, trained
from fewshot_cert import RandomizedClassifier
from fewshot_cert.cli.process import keep_large_blocks
from fewshot_cert.data.store import default_data_root
from fewshot_cert.evaluation.randomized_risk import RiskOptions, randomized_risk
from fewshot_cert.evaluation.tasks import Task
from fewshot_cert.reporting.exhibits import plain_text
from fewshot_cert.reporting.page import write_page
from fewshot_cert.reporting.risk_exhibits import risk_comparison


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root", type=Path, default=default_data_root())
    parser.add_argument("--output", type=Path, default=Path("outputs/randomized"))
    parser.add_argument("--sigmas", type=float, nargs="+", default=[0.12, 0.25, 0.5])
    parser.add_argument("--images", type=int, default=100, help="held-out ones, at most 1,000")
    options = parser.parse_args()
    keep_large_blocks()
    data = TenClasses(options.data_root)
    images, classes = data.examples(data.test[: options.images])
    reports, lines = {}, []
    for sigma in options.sigmas:
        model = trained(data, sigma, options.output)
        with torch.no_grad():
            clean = (model(images / 255).argmax(dim=1) == classes).float().mean()
        lines.append(f"Trained at σ = {sigma:g}: {clean:.1%} right without noise")
        task = Task(RandomizedClassifier(model, sigma), images, classes)
        report = randomized_risk([task], RiskOptions(radii=(0.1, 0.25, 0.5)), n=500, seed=0)
        reports[f"trained at σ = {sigma:g}"] = report
    exhibits = risk_comparison(reports)
    write_page(options.output, "Ten classes of CIFAR-100", lines, exhibits)
    print(*lines, plain_text(exhibits[-1]), f"Saved in {options.output}", sep="\n")


if __name__ == "__main__":
    main()
