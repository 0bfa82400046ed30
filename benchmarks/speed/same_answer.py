"""The time to a table of certified accuracy on 100 CIFAR-FS queries, for ART and for us.

Both get the shipped encoder, the same prototypes and α = 0.001.
"""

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
CLASSES = torch.arange(WAYS)
Task = tuple[Tensor, Tensor]  # support and query images, in the order of the classes
Answers = list[tuple[int | None, float, int]]  # labels, radii and draws


def ours(encoder: nn.Module, support: Tensor, query: Tensor, device: str) -> Answers:
    classifier = SmoothedClassifier(encoder, SIGMA, rule="median", progress=False)
    classifier.enroll(support, CLASSES.repeat_interleave(SHOTS))
    found = classifier.certify(query, radius=RADII, alpha=0.001, seed=0)
    return [(each.label, each.radius, each.samples) for each in found]


def art(encoder: nn.Module, support: Tensor, query: Tensor, device: str) -> Answers:
    with torch.no_grad():
        centres = encoder(support.to(device)).unflatten(0, (WAYS, SHOTS)).mean(dim=1)
    head = nn.Linear(centres.shape[1], WAYS, device=device)
    head.load_state_dict({"weight": centres, "bias": -centres.square().sum(dim=1) / 2})
    peer = peers.art_classifier(encoder, head, query.shape[1:], device)
    labels, radii = peer.certify(query.numpy(), ART_DRAWS, peers.ART_BATCH)
    return [(a, r, ART_DRAWS + peer.sample_size) for a, r in zip(labels, radii, strict=True)]


def tasks(options: Options) -> list[Task]:
    dataset = open_dataset("cifar_fs", data_root=options.data_root, image_size=32, channels=3)
    split = dataset.splits["test"]
    episodes = Episodes(split, ways=WAYS, shots=SHOTS, queries=1, seed=0)
    return [
        (split.pixels(episode.support.ravel()) / 255, split.pixels(episode.query.ravel()) / 255)
        for episode in map(episodes.__getitem__, options.among(range(EPISODES)))
    ]


def timed(contender, options: Options) -> tuple[float, Answers]:
    np.random.seed(0)  # noqa: NPY002 - ART draws from the global state
    encoder = load_encoder("cifar_fs").to(options.device)
    work = tasks(options)
    return once(lambda: [a for task in work for a in contender(encoder, *task, options.device)])


def report(options: Options) -> None:
    rows, times = [], []
    for name, contender in (("ours, `radius=[…]`", ours), (f"ART, n = {ART_DRAWS:,}", art)):
        taken, answers = in_a_new_process(timed, contender, options)
        right = [r for index, (label, r, _) in enumerate(answers) if label == index % WAYS]
        counts = [sum(radius > wanted for radius in right) for wanted in RADII]
        draws = np.mean([draws for *_, draws in answers])
        rows.append([name, *map(str, counts), f"{draws:,.0f}", f"{taken:.1f}"])
        times.append(taken)
    title = f"Certified of {len(answers)} queries: ART takes {times[1] / times[0]:.1f}× as long"
    show(title, ["", "r = 0", "σ/2", "σ", "2σ", "draws a query", "seconds"], rows)
