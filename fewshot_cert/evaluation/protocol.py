"""Certifying the queries of a series of episodes."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch

from fewshot_cert.data.episodes import Episode, Episodes
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.adaptive import Question, answer
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.margins import LinearHead
from fewshot_cert.smoothing.reach import require_reachable
from fewshot_cert.smoothing.sampler import Sampler

_RADII_IN_SIGMAS = (0, 0.25, 0.5, 1, 2)


@dataclass(frozen=True)
class Protocol:
    episodes: int
    head: Head
    certifiers: tuple[Certifier, ...]
    goal: Goal
    sigma: float
    seed: int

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

    @property
    def correct(self) -> bool:
        return self.certificate.label == self.label


def certify_episodes(
    encoder: torch.nn.Module, episodes: Episodes, protocol: Protocol, *, progress: bool = True
) -> list[Record]:
    """A record for each episode, query and bound, in that order. No image is sampled twice."""
    sampler, split = Sampler(encoder, protocol.sigma), episodes.split
    drawn = [episodes[number] for number in range(protocol.episodes)]
    heads = _heads(sampler, episodes, drawn, protocol, progress=progress)
    if protocol.goal.radii:
        thresholds = [h.easiest_threshold for h in heads if h.easiest_threshold is not None]
        protocol.require_reachable(ways=episodes.ways, threshold=min(thresholds, default=-1))
    plans = {certifier: certifier.plan(protocol.goal) for certifier in protocol.certifiers}

    slots = [
        (number, int(image), label, certifier)
        for number, episode in enumerate(drawn)
        for label, images in zip(episode.labels, episode.query, strict=True)
        for image in images
        for certifier in protocol.certifiers
    ]
    questions: dict[int, list[Question]] = defaultdict(list)
    for number, image, _, certifier in slots:
        questions[image].append(Question(heads[number], certifier, protocol.goal, plans[certifier]))
    with progress_bar(f"certifying {split.name} queries", len(questions), shown=progress) as bar:
        answers = {
            image: iter(
                answer(
                    asked,
                    sampler,
                    split.pixels(np.array([image]))[0],
                    seed=protocol.seed,
                    advance=bar.update,
                )
            )
            for image, asked in questions.items()
        }
    return [
        Record(number, split.image_name(image), label, next(answers[image]))
        for number, image, label, _ in slots
    ]


def _heads(
    sampler: Sampler,
    episodes: Episodes,
    drawn: list[Episode],
    protocol: Protocol,
    *,
    progress: bool,
) -> list[LinearHead]:
    classes = torch.arange(episodes.ways).repeat_interleave(episodes.shots)
    heads = []
    with progress_bar("enrolling supports", len(drawn), shown=progress) as bar:
        for episode in drawn:
            support = sampler.clean(episodes.split.pixels(episode.support.ravel())).cpu()
            heads.append(LinearHead(*protocol.head(support, classes), episode.labels))
            bar.update()
    return heads
