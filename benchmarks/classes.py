"""What 1,000 enrolled classes cost beside five, and what the statistics of one certificate cost.

    python -m benchmarks.classes

The images are random smooth patterns, and the encoder is a Conv-4 with random weights.
"""

import argparse
import statistics
import time

import torch
from tabulate import tabulate
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from fewshot_cert import SmoothedClassifier
from fewshot_cert.encoders.conv4 import Conv4
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.margins import Draws, LinearHead

SIGMA, N, FEW, MANY = 0.25, 1000, 5, 1000
CALLS = {
    "n = 1,000": {"n": N, "max_samples": N},
    "a tie, to 4,000 draws": {"n": N, "max_samples": 4 * N},
    "radius = σ/2": {"radius": SIGMA / 2},
}


def problem(side: int) -> tuple[Conv4, torch.Tensor]:
    torch.manual_seed(0)
    images = functional.interpolate(torch.rand(MANY, 3, 4, 4), side, mode="bilinear")
    encoder = Conv4(channels=3, image_size=side)
    update_bn([images[:64] + SIGMA * torch.randn_like(images[:64])], encoder)
    return encoder.eval(), images


def prototypes(encoder: Conv4, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """One for each image; and the same with the first two at equal distances from image 0."""
    sampler = SmoothedClassifier(encoder, SIGMA).sampler
    clear = sampler.clean(images)
    clear[0] = sampler.noisy(images[0], seed=0)(0, 4 * N).mean(dim=0)
    aside = 0.1 * functional.normalize(torch.randn_like(clear[0]), dim=0)
    return clear, torch.cat([clear[:1] + aside, clear[:1] - aside, clear[2:]])


def compare(side: int, bounds: list[str], rounds: int, clock) -> list[list[object]]:
    encoder, images = problem(side)
    clear, tied = prototypes(encoder, images)
    rows = []
    for bound in bounds:
        for name, call in CALLS.items():
            seconds, outcome = {FEW: [], MANY: []}, {}
            for classes in (FEW, MANY) * rounds:
                # A new classifier each time, so that nothing is remembered about the winner.
                classifier = SmoothedClassifier.from_prototypes(
                    encoder, (tied if "tie" in name else clear)[:classes], SIGMA, bound=bound
                )
                classifier.sampler.clean(images[:1])
                start = clock()
                (outcome[classes],) = classifier.certify(images[:1], seed=0, **call)
                seconds[classes].append(clock() - start)
            few, many = (statistics.median(seconds[classes]) for classes in (FEW, MANY))
            draws = [outcome[classes].samples for classes in (FEW, MANY)]
            named = [outcome[classes].label is not None for classes in (FEW, MANY)]
            ratio = f"{many / few:.2f}" if draws[0] == draws[1] else "other draws"
            rows.append([side, bound, name, draws, named, 1000 * few, 1000 * many, ratio])
    return rows


def statistics_cost(bound: str, clock) -> float:
    """Milliseconds from five-way draws, already projected on a new head, to a label and radius."""
    encoder, images = problem(32)
    classifier = SmoothedClassifier(encoder, SIGMA)
    classifier.enroll(images[:FEW], range(FEW))
    head, certifier = classifier.linear_head(), certifier_for(bound=bound)
    embeddings, plan = classifier.sampler.noisy(images[0], seed=0)(0, N), certifier.plan(Goal(n=N))
    seconds = []
    for _ in range(500):
        draws = Draws(LinearHead(head.weights, torch.from_numpy(head.biases), head.labels))
        draws.extend(embeddings)
        start = clock()
        certifier.radius(draws, certifier.winner(draws, plan), plan)
        seconds.append(clock() - start)
    return 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="*", default=[32, 84])
    parser.add_argument("--bounds", nargs="+", default=["quantile", "median"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter

    rows = [r for s in options.sides for r in compare(s, options.bounds, options.rounds, clock)]
    headers = ["side", "bound", "call", "draws", "named", "5, ms", "1,000, ms", "ratio"]
    print(f"One certificate, {torch.get_num_threads()} threads")
    print(tabulate(rows, headers, "github", floatfmt=("", "", "", "", "", ".1f", ".1f", ".2f")))
    for bound in options.bounds:
        print(f"Statistics of `{bound}`, 5-way, n = {N:,}: {statistics_cost(bound, clock):.2f} ms")


if __name__ == "__main__":
    main()
