"""The Python calls: each bound, `predict` and `enroll`, and how their time grows."""

import resource
import sys
from functools import partial
from itertools import pairwise

import torch

from benchmarks.speed.subjects import SIGMA, WAYS, discerning, patterns
from benchmarks.speed.timing import Options, once, seconds, show
from fewshot_cert import SmoothedClassifier
from fewshot_cert.inference.batching import Piece
from fewshot_cert.smoothing.certifiers import CERTIFIERS

N, SMALL = 1000, 28
_ROUNDS = 3


def enrolled(device: str, side: int, name: str = "Conv-4", **options) -> SmoothedClassifier:
    """With prototypes from noisy images, since the encoder is untrained."""
    encoder = discerning(side, name).to(device)
    sampler = SmoothedClassifier(encoder, SIGMA).sampler
    centres = torch.stack([sampler.noisy(x, seed=1)(0, 64).mean(0) for x in patterns(WAYS, side)])
    return SmoothedClassifier.from_prototypes(encoder, centres, SIGMA, progress=False, **options)


def near_supports(count: int, side: int) -> torch.Tensor:
    supports = patterns(WAYS, side)[torch.arange(count) % WAYS]
    return torch.lerp(supports, torch.rand_like(supports), 0.05)


def bound_row(device: str, name: str, side: int, bound: str) -> list[str]:
    """The encoder alone runs as many ready-made images, by turns with the whole call."""
    classifier, query = enrolled(device, side, name, bound=bound), near_supports(1, side)
    certify = partial(classifier.certify, query, n=N, max_samples=4 * N, seed=0)
    encoder, shape, draws = classifier.sampler.encoder, query.shape[1:], certify()[0].samples
    size = encoder.piece_size(shape)
    pieces = [Piece.of(torch.randn(size, *shape, device=device))] * -(-draws // size)
    work = certify, partial(encoder.embed, pieces, shape, pack=True)
    rounds = [[once(each)[0] for each in work] for _ in range(_ROUNDS * (84 // side) ** 2)]
    whole, alone = torch.tensor(rounds).median(dim=0).values.tolist()
    outside = 1 - alone * draws / (size * len(pieces)) / whole
    return [f"`{bound}`, {name}, {side}", f"{draws:,}", f"{1000 * whole:,.0f}", f"{outside:.0%}"]


def growth_rows(name: str, counts: list[int], prepared) -> list[list[str]]:
    times = [seconds(prepared(count)) for count in counts]
    ratios = ["", *(f"{later / sooner:.1f}×" for sooner, later in pairwise(times))]
    return [
        [name, f"{count:,}", f"{time:.3g}", ratio]
        for count, time, ratio in zip(counts, times, ratios, strict=True)
    ]


def report(options: Options) -> None:
    device = options.device
    cases = [("Conv-4", SMALL, bound) for bound in CERTIFIERS]
    cases += [(name, 84, "quantile") for name in ("Conv-4", "ResNet-6")]
    headers = ["bound, encoder, side", "draws", "ms", "outside the encoder"]
    rows = [bound_row(device, *case) for case in options.among(cases)]
    show(f"One certificate, 5-way, n = {N:,}", headers, rows)

    classifier, encoder = enrolled(device, SMALL), discerning(SMALL).to(device)

    def certifying(n: int):
        return partial(classifier.certify, near_supports(1, SMALL), n=n, max_samples=n)

    def predicting(count: int):
        return partial(classifier.predict, near_supports(count, SMALL), max_samples=32)

    def enrolling(count: int):
        images, labels = patterns(count, SMALL), torch.arange(count) % 1000
        return lambda: SmoothedClassifier(encoder, SIGMA).enroll(images, labels)

    rows = []
    for name, prepared, powers in [
        ("`certify`, n", certifying, range(2, 6)),
        ("`predict`, queries", predicting, range(5)),
        ("a new classifier, supports", enrolling, range(1, 5)),
    ]:
        rows += growth_rows(name, [10**power for power in options.among(powers)], prepared)
    show(f"Growth, Conv-4 at {SMALL}×{SMALL}", ["call", "size", "seconds", "÷ the row above"], rows)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"\nThe process peaked at {peak / 1e9:.2f} GB")
