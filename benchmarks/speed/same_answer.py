"""The time to a table of certified accuracy on 100 CIFAR-FS queries, for ART and for us.

Both get the same encoder, the same prototypes and α = 0.001.
"""

from collections.abc import Iterator
from functools import partial
from itertools import repeat

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.speed import peers
from benchmarks.speed.subjects import SIGMA, WAYS
from benchmarks.speed.timing import Options, in_a_new_process, once, show
from fewshot_cert import SmoothedClassifier, load_encoder
from fewshot_cert.data.catalogue import open_dataset
from fewshot_cert.data.episodes import Episodes

RADII, SHOTS, EPISODES, ART_DRAWS = (0, SIGMA / 2, SIGMA, 2 * SIGMA), 5, 20, 10_000
TOLERANCE = SIGMA / 16  # chosen on validation classes
Task = tuple[Tensor, Tensor]  # support and query images, in the order of the classes
Answer = tuple[int | None, float, int]  # a label, its radius and the draws


def ours(
    encoder: nn.Module, work: list[Task], device: str, precision=None, **options
) -> Iterator[Answer]:
    classifier = SmoothedClassifier(encoder, SIGMA, precision=precision, progress=False)
    for support, query in work:
        for label in classifier.labels:
            classifier.remove(label)
        classifier.enroll(support, torch.arange(WAYS).repeat_interleave(SHOTS))
        for found in classifier.certify(query, radius=RADII, alpha=0.001, seed=0, **options):
            yield found.label, found.radius, found.samples


def art(encoder: nn.Module, work: list[Task], device: str) -> Iterator[Answer]:
    np.random.seed(0)  # noqa: NPY002 - ART draws from the global state
    for support, query in work:
        with torch.no_grad():
            centres = encoder(support.to(device)).unflatten(0, (WAYS, SHOTS)).mean(dim=1)
        head = nn.Linear(centres.shape[1], WAYS, device=device)
        head.load_state_dict({"weight": centres, "bias": -centres.square().sum(dim=1) / 2})
        peer = peers.art_classifier(encoder, head, query.shape[1:], device)
        labels, radii = peer.certify(query.numpy(), ART_DRAWS, peers.ART_BATCH)
        yield from zip(labels, radii, repeat(ART_DRAWS + peer.sample_size), strict=False)


def tasks(options: Options) -> list[Task]:
    dataset = open_dataset("cifar_fs", data_root=options.data_root, image_size=32, channels=3)
    split = dataset.splits["test"]
    episodes = Episodes(split, ways=WAYS, shots=SHOTS, queries=1, seed=0)
    return [
        (split.pixels(episode.support.ravel()) / 255, split.pixels(episode.query.ravel()) / 255)
        for episode in map(episodes.__getitem__, options.among(range(EPISODES)))
    ]


def timed(contender, options: Options) -> tuple[float, list[Answer]]:
    encoder = load_encoder(options.checkpoint).to(options.device)
    work = tasks(options)
    return once(lambda: list(contender(encoder, work, options.device)))


def report(options: Options) -> None:
    contenders = {
        "ours, with `radius`": ours,
        "with `tolerance`": partial(ours, tolerance=TOLERANCE),
        "with `tolerance` and `expected`": partial(ours, tolerance=TOLERANCE, expected=range(WAYS)),
        "with `tolerance` and `precision=auto`": partial(
            ours, tolerance=TOLERANCE, precision="auto"
        ),
        f"ART, n = {ART_DRAWS:,}": art,
    }
    runs = [in_a_new_process(timed, contender, options) for contender in contenders.values()]
    rows = []
    for name, (taken, answers) in zip(contenders, runs, strict=True):
        right = [r for index, (label, r, _) in enumerate(answers) if label == index % WAYS]
        counts = [str(sum(radius > wanted for radius in right)) for wanted in RADII]
        draws = np.mean([draws for *_, draws in answers])
        rows.append([name, *counts, f"{draws:,.0f}", f"{taken:.1f}", f"{runs[-1][0] / taken:.1f}×"])
    headers = ["", "r = 0", "σ/2", "σ", "2σ", "draws a query", "seconds", "as fast as ART"]
    show(f"Certified, of {len(answers)} queries", headers, rows)
