"""What many enrolled classes cost beside few, and what the statistics of one certificate cost."""

import statistics
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.speed.subjects import SIGMA, WAYS, discerning, patterns
from benchmarks.speed.timing import Options, once, show
from fewshot_cert import SmoothedClassifier
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.fitted import LinearHead
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.stopping import StoppingRule

SIDE, N, CLASSES, ROUNDS = 32, 1000, (2, 5, 100, 1000), 3
BOUNDS = "quantile", "median"
CALLS = {
    "n = 1,000": {"n": N, "max_samples": N},
    "a tie, to 4,000 draws": {"n": N, "max_samples": 4 * N},
}


def prototypes(encoder: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """One for each image; and the same with the first two at equal distances from image 0."""
    sampler = SmoothedClassifier(encoder, SIGMA).sampler
    clear = sampler.clean(images)
    clear[0] = sampler.noisy(images[0], seed=0)(0, 4 * N).mean(dim=0)
    aside = 0.1 * functional.normalize(torch.randn_like(clear[0]), dim=0)
    return clear, torch.cat([clear[:1] + aside, clear[:1] - aside, clear[2:]])


def seconds_a_draw(encoder: nn.Module, centres: Tensor, image: Tensor, bound: str, call) -> float:
    """With a new classifier, so that nothing is remembered about the winner."""
    classifier = SmoothedClassifier.from_prototypes(encoder, centres, SIGMA, bound=bound)
    classifier.sampler.clean(image)
    taken, (certificate,) = once(partial(classifier.certify, image, seed=0, **call))
    return taken / certificate.samples


def statistics_cost(encoder: nn.Module, centres: Tensor, image: Tensor, bound: str) -> float:
    """Seconds from five-way draws, already projected on a new head, to a label and radius."""
    classifier = SmoothedClassifier.from_prototypes(encoder, centres[:WAYS], SIGMA)
    head, certifier = classifier.linear_head(), certifier_for(bound=bound)
    embeddings, spending = (
        classifier.sampler.noisy(image, seed=0)(0, N),
        certifier.spending(StoppingRule(n=N)),
    )

    def one() -> float:
        draws = Draws(LinearHead(head.weights, torch.from_numpy(head.biases), head.labels))
        draws.extend(embeddings)
        return once(lambda: certifier.radius(draws, certifier.winner(draws, spending), spending))[0]

    return statistics.median(one() for _ in range(500))


def report(options: Options) -> None:
    encoder, images = discerning(SIDE).to(options.device), patterns(max(CLASSES), SIDE)
    rows, each_call = [], dict(zip(CALLS, prototypes(encoder, images), strict=True))
    for bound in options.among(BOUNDS):
        for name in options.among(list(CALLS)):
            timed = partial(seconds_a_draw, image=images[:1], bound=bound, call=CALLS[name])
            rounds = [[timed(encoder, each_call[name][:k]) for k in CLASSES] for _ in range(ROUNDS)]
            times = dict(
                zip(CLASSES, map(statistics.median, zip(*rounds, strict=True)), strict=True)
            )
            rows.append([f"`{bound}`, {name}", *(f"{t / times[WAYS]:.2f}" for t in times.values())])
    title = f"Time a draw, as a multiple of that at {WAYS} classes; Conv-4 at {SIDE}×{SIDE}"
    show(title, ["call", *(f"{count:,} classes" for count in CLASSES)], rows)
    print()
    for bound in BOUNDS:
        cost = 1000 * statistics_cost(encoder, each_call["n = 1,000"], images[0], bound)
        print(f"Statistics of `{bound}`, 5-way, n = {N:,}: {cost:.2f} ms")
