"""The classifier of each episode, and the questions that it asks about each query image."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.data.episodes import Episode, Episodes
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.inference.engine import without_exporting
from fewshot_cert.progress import progress_bar
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.smoothing.certifiers.base import require_reachable_by
from fewshot_cert.smoothing.fitted import FittedHead, LinearHead, TrimmedHead
from fewshot_cert.smoothing.heads import trimmed
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.sequential import Question
from fewshot_cert.smoothing.stopping import StoppingRule

_IMAGES_AT_ONCE = 256

Heads = dict[int, tuple[Episode, FittedHead]]
"""Episodes by their numbers, with the heads that their supports give."""


@dataclass(frozen=True)
class Enrolled:
    """An encoder, and the episodes that it serves."""

    sampler: Sampler
    heads: Heads

    def digest(self, episodes: Episodes) -> str:
        """Of the encoder's weights and of what its code does with them, and of σ."""
        witness = self.sampler.witness(episodes.split.store.pixels.shape[1:])
        return fingerprint([self.sampler.encoder.fingerprint, witness, self.sampler.sigma])


def enrol(
    encoder: nn.Module, episodes: Episodes, protocol: Protocol, *, progress: bool
) -> Iterator[Enrolled]:
    """One encoder for all the episodes or, if the protocol adapts it, one for each."""
    if not protocol.adaptation:
        sampler = Sampler(encoder, protocol.sigma)
        yield Enrolled(sampler, fit_heads(sampler, episodes, protocol, progress=progress))
        return
    device = next(encoder.parameters()).device
    for number in range(protocol.episodes):
        episode = episodes[number]
        support = unit_pixels(episodes.split.pixels(episode.support.ravel()))
        adapted, weights, biases = protocol.adaptation(
            encoder, support.to(device), _classes(episodes).to(device)
        )
        head = LinearHead(weights.cpu(), biases.cpu(), episode.labels)
        sampler = Sampler(adapted, protocol.sigma)
        with without_exporting():
            sampler.encoder.prepare(support[0], protocol.sigma)
        yield Enrolled(sampler, {number: (episode, head)})


def fit_heads(sampler: Sampler, episodes: Episodes, protocol: Protocol, *, progress: bool) -> Heads:
    """A support image is embedded once, however many episodes it is in."""
    series = [episodes[number] for number in range(protocol.episodes)]
    images, rows = np.unique([episode.support.ravel() for episode in series], return_inverse=True)
    parts = []
    with progress_bar("enrolling supports", len(images), shown=progress) as bar:
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            pixels = episodes.split.pixels(images[start : start + _IMAGES_AT_ONCE])
            parts.append(sampler.supports(pixels, protocol.support_draws, bar.update))
    embeddings, classes = torch.cat(parts), _classes(episodes)
    heads: Heads = {}
    for number, episode in enumerate(series):
        supports = embeddings[rows[number]], classes
        if protocol.head is trimmed:
            heads[number] = (
                episode,
                TrimmedHead(*supports, episode.labels, **dict(protocol.trimming)),
            )
        else:
            heads[number] = episode, LinearHead(*protocol.head(*supports), episode.labels)
    for certifier in protocol.certifiers:
        require_reachable_by(heads[0][1], certifier, StoppingRule(), protocol.sigma)
    if protocol.stopping.radii:
        easiest = (head.easiest_threshold for _, head in heads.values())
        threshold = min((t for t in easiest if t is not None), default=-1)
        protocol.require_reachable(ways=episodes.ways, threshold=threshold)
    return heads


def _classes(episodes: Episodes) -> Tensor:
    return torch.arange(episodes.ways).repeat_interleave(episodes.shots)


class Slot(NamedTuple):
    """One query of one episode, under one bound."""

    episode: int
    position: int  # among the episode's slots
    label: str
    question: Question


class Questionnaire:
    def __init__(self, heads: Heads, protocol: Protocol) -> None:
        self._stopping = protocol.stopping
        spendings = {
            certifier: certifier.spending(self._stopping) for certifier in protocol.certifiers
        }
        self.slots: dict[int, list[Slot]] = defaultdict(list)  # of each image
        for number, (episode, head) in heads.items():
            asked = (
                (
                    int(image),
                    label,
                    Question(head, certifier, self._stopping, spending, expected=label),
                )
                for label, images in zip(episode.labels, episode.query, strict=True)
                for image in images
                for certifier, spending in spendings.items()
            )
            for position, (image, label, question) in enumerate(asked):
                self.slots[image].append(Slot(number, position, label, question))

    def questions(self, image: int) -> list[Question]:
        return [slot.question for slot in self.slots.get(image, ())]

    def key(self, image: int, draws_key: str) -> str:
        """A digest of all that the answers about this image depend on."""
        asked = [(q.head.fingerprint, q.certifier.bound, q.expected) for q in self.questions(image)]
        return fingerprint([draws_key, self._stopping, asked])
