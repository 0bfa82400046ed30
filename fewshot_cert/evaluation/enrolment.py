"""The classifier of each episode."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fewshot_cert.data.episodes import Episode, Episodes
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.margins import LinearHead
from fewshot_cert.smoothing.sampler import Sampler

_IMAGES_AT_ONCE = 256

Heads = dict[int, tuple[Episode, LinearHead]]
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
        yield Enrolled(Sampler(adapted, protocol.sigma), {number: (episode, head)})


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
    heads = {
        number: (
            episode,
            LinearHead(*protocol.head(embeddings[rows[number]], classes), episode.labels),
        )
        for number, episode in enumerate(series)
    }
    if protocol.goal.radii:
        easiest = (head.easiest_threshold for _, head in heads.values())
        threshold = min((t for t in easiest if t is not None), default=-1)
        protocol.require_reachable(ways=episodes.ways, threshold=threshold)
    return heads


def _classes(episodes: Episodes) -> Tensor:
    return torch.arange(episodes.ways).repeat_interleave(episodes.shots)
