"""From noisy embeddings and a linear head to the margins that the bounds read."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from fewshot_cert.bounds import Array
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.smoothing.contest import Contest, Rivals
from fewshot_cert.smoothing.summaries import Summaries

Label = str | int

# Differences this small, relative to the weights, may be rounding. They never count as a win.
_ROUNDING = 1e-6


class LinearHead:
    """Scores ⟨w_k, e⟩ + b_k for labelled classes: all that the certifier knows of a head."""

    def __init__(self, weights: Tensor, biases: Tensor, labels: Sequence[Label]) -> None:
        self.weights = weights.detach().double()
        self.biases: Array = biases.detach().cpu().double().numpy()
        self.labels = tuple(labels)
        self.fingerprint = fingerprint([self.weights, biases, self.labels])
        self._weights: Array = self.weights.cpu().numpy()
        self.longest = float(np.linalg.norm(self._weights, axis=1).max())
        self._rivals: dict[int, Rivals | None] = {}

    def best_label(self, embedding: Tensor) -> Label:
        """The class with the highest score, with no smoothing and no guarantee."""
        return self.labels[int((self._weights @ embedding.cpu().numpy() + self.biases).argmax())]

    def rivals(self, index: int) -> Rivals | None:
        """The rivals of a class, or None if one of them can never be beaten."""
        if index not in self._rivals:
            self._rivals[index] = self._find_rivals(index)
        return self._rivals[index]

    @cached_property
    def easiest_threshold(self) -> float | None:
        """The highest threshold of the class where that is lowest: −1 if it has no rivals."""
        each = (self._find_rivals(index) for index in range(len(self.labels)))
        return min((r.highest_threshold for r in each if r), default=None)

    def _find_rivals(self, index: int) -> Rivals | None:
        distances = cdist(self._weights[index, None], self._weights)[0]
        deficits = self.biases - self.biases[index]
        rounding = _ROUNDING * self.longest
        can_win = deficits >= -distances - rounding
        can_win[index] = False
        distances, deficits = distances[can_win], deficits[can_win]
        if (distances <= rounding).any():
            return None
        thresholds = np.maximum(deficits / distances, -1) + _ROUNDING
        if (thresholds >= 1).any():
            return None
        return Rivals(np.flatnonzero(can_win), distances, thresholds)


class Draws:
    """One image's noisy embeddings so far, kept as their projections on one head's weights."""

    def __init__(self, head: LinearHead) -> None:
        self.head = head
        self.count = 0
        self._projections = np.empty((len(head.labels), 0))
        self._summaries = Summaries()

    def extend(self, embeddings: Tensor) -> None:
        projections = (self.head.weights.to(embeddings.device) @ embeddings.T).cpu().numpy()
        start, stop = self.count, self.count + len(embeddings)
        if stop > self._projections.shape[1]:
            grown = np.empty((len(projections), 2 * stop))
            grown[:, :start] = self._projections[:, :start]
            self._projections = grown
        self._projections[:, start:stop] = projections
        self.count = stop

    def mean_scores(self, count: int) -> Array:
        """Of each class, on the first `count` draws."""
        return self._totals(count) / count + self.head.biases

    def contest(self, index: int, count: int) -> Contest | None:
        """A class against its rivals on exactly the first `count` draws, unless it can't win."""
        rivals = self.head.rivals(index)
        if rivals is None:
            return None
        projections = self._projections[:, : self.count][:, :count]
        return Contest(index, rivals, projections, self._totals(count), self._summaries)

    def votes(self, count: int) -> tuple[Array, Array]:
        """How many of the first draws each class wins outright, and how many up to rounding."""

        def counted(block: slice) -> Array:
            scores = self._projections[:, block] + self.head.biases[:, None]
            on_top = scores >= scores.max(axis=0) - 2 * _ROUNDING * self.head.longest
            return np.stack([on_top & (on_top.sum(axis=0) == 1), on_top]).sum(axis=2)

        outright, possible = self._summaries.total("votes", count, counted)
        return outright, possible

    def _totals(self, count: int) -> Array:
        return self._summaries.total("sums", count, lambda b: self._projections[:, b].sum(axis=1))
