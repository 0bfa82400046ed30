"""Certifying the queries of a series of episodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.adaptive import Question, answer
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.margins import Label, LinearHead
from fewshot_cert.smoothing.reach import require_reachable
from fewshot_cert.smoothing.sampler import Sampler

_RADII_IN_SIGMAS = (0, 0.25, 0.5, 1, 2)

Adaptation = Callable[[nn.Module, Tensor, Tensor], tuple[nn.Module, Tensor, Tensor]]
"""(encoder, support images, class indices) → (a new encoder, its head's weights and biases)"""


@dataclass(frozen=True)
class Protocol:
    episodes: int
    head: Head
    certifiers: tuple[Certifier, ...]
    goal: Goal
    sigma: float
    seed: int
    adaptation: Adaptation | None = None  # if given, it takes the place of the head

    @property
    def radii(self) -> tuple[float, ...]:
        """Where certified accuracy is reported. After an early stop, only those asked are fair."""
        return self.goal.radii or tuple(self.sigma * share for share in _RADII_IN_SIGMAS)

    def require_reachable(self, *, ways: int, threshold: float) -> None:
        for certifier in self.certifiers:
            require_reachable(
                certifier, self.goal, sigma=self.sigma, classes=ways, threshold=threshold
            )


@dataclass(frozen=True)
class Record:
    """One query of one episode, under one bound."""

    episode: int
    image: str
    label: str
    certificate: Certificate
    plain_prediction: Label  # of the same encoder and head, without noise

    @property
    def correct(self) -> bool:
        return self.certificate.label == self.label


def certify_episodes(
    encoder: nn.Module, episodes: Episodes, protocol: Protocol, *, progress: bool = True
) -> list[Record]:
    """A record for each episode, query and bound, in that order."""
    records: list[Record] = []
    queries = protocol.episodes * episodes.ways * episodes.queries
    with progress_bar(f"certifying {episodes.split.name} queries", queries, shown=progress) as bar:
        for sampler, heads in _classifiers(encoder, episodes, protocol, progress=progress):
            records += _certify(sampler, heads, episodes, protocol, bar.update)
    return records


def _classifiers(
    encoder: nn.Module, episodes: Episodes, protocol: Protocol, *, progress: bool
) -> Iterator[tuple[Sampler, dict[int, LinearHead]]]:
    """Each encoder, with the heads of the episodes that it serves."""
    sampler, heads = Sampler(encoder, protocol.sigma), {}
    device = sampler.encoder.device
    classes = torch.arange(episodes.ways).repeat_interleave(episodes.shots)
    shown = progress and not protocol.adaptation
    with progress_bar("enrolling supports", protocol.episodes, shown=shown) as bar:
        for number in range(protocol.episodes):
            episode = episodes[number]
            support = episodes.split.pixels(episode.support.ravel())
            if protocol.adaptation:
                adapted, weights, biases = protocol.adaptation(
                    encoder, unit_pixels(support).to(device), classes.to(device)
                )
                head = LinearHead(weights.cpu(), biases.cpu(), episode.labels)
                yield Sampler(adapted, protocol.sigma), {number: head}
            else:
                weights, biases = protocol.head(sampler.clean(support).cpu(), classes)
                heads[number] = LinearHead(weights, biases, episode.labels)
            bar.update()
    if heads:
        if protocol.goal.radii:
            easiest = [h.easiest_threshold for h in heads.values()]
            threshold = min((t for t in easiest if t is not None), default=-1)
            protocol.require_reachable(ways=episodes.ways, threshold=threshold)
        yield sampler, heads


def _certify(
    sampler: Sampler,
    heads: dict[int, LinearHead],
    episodes: Episodes,
    protocol: Protocol,
    advance: Callable[[float], object],
) -> list[Record]:
    """An image is sampled once, for all the bounds and all the episodes that it is a query in."""
    split = episodes.split
    plans = {certifier: certifier.plan(protocol.goal) for certifier in protocol.certifiers}
    slots = [
        (number, int(image), label, certifier)
        for number, head in heads.items()
        for label, images in zip(head.labels, episodes[number].query, strict=True)
        for image in images
        for certifier in protocol.certifiers
    ]
    questions: dict[int, list[Question]] = defaultdict(list)
    for number, image, _, certifier in slots:
        questions[image].append(Question(heads[number], certifier, protocol.goal, plans[certifier]))
    answers = {}
    for image, asked in questions.items():
        pixels = split.pixels(np.array([image]))
        clean = sampler.clean(pixels)[0]
        certificates = answer(asked, sampler, pixels[0], seed=protocol.seed, advance=advance)
        answers[image] = zip(certificates, [q.head.best_label(clean) for q in asked], strict=True)
        advance(len(asked) / len(plans) - 1)
    return [
        Record(number, split.image_name(image), str(label), *next(answers[image]))
        for number, image, label, _ in slots
    ]
