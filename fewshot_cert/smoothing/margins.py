"""From noisy embeddings and a linear head to the margins that the bounds read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewshot_cert.bounds import Array
from fewshot_cert.encoders.fingerprint import fingerprint

Label = str | int

# Differences this small, relative to the weights, may be rounding. They never count as a win.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Rivals:
    """The classes that could beat one class. It beats rival k on a draw when Z_k > t_k."""

    classes: NDArray[np.intp]
    distances: Array  # ‖w_a − w_k‖
    thresholds: Array  # t_k, inside (−1, 1)


@dataclass(frozen=True)
class Margins:
    values: Array  # Z, of shape (rivals, draws)
    thresholds: Array  # t, of shape (rivals,)

    def wins(self) -> NDArray[np.bool_]:
        return self.values > self.thresholds[:, None]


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
        each = (self.rivals(index) for index in range(len(self.labels)))
        return min((float(r.thresholds.max(initial=-1)) for r in each if r), default=None)

    def _find_rivals(self, index: int) -> Rivals | None:
        distances = np.linalg.norm(self._weights - self._weights[index], axis=1)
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
        self._total = np.zeros(len(head.labels))

    def extend(self, embeddings: Tensor) -> None:
        projections = (self.head.weights.to(embeddings.device) @ embeddings.T).cpu().numpy()
        start, stop = self.count, self.count + len(embeddings)
        if stop > self._projections.shape[1]:
            grown = np.empty((len(projections), 2 * stop))
            grown[:, :start] = self._projections[:, :start]
            self._projections = grown
        self._projections[:, start:stop] = projections
        self._total += projections.sum(axis=1)
        self.count = stop

    def mean_scores(self) -> Array:
        return self._total / self.count + self.head.biases

    def scores(self, start: int, stop: int) -> Array:
        """Of shape (classes, draws)."""
        return self._projections[:, start:stop] + self.head.biases[:, None]

    def margins(self, index: int, rivals: Rivals, count: int) -> Margins:
        """The margins of a class over its rivals on exactly the first `count` draws."""
        gaps = self._projections[index, :count] - self._projections[rivals.classes, :count]
        return Margins(np.clip(gaps / rivals.distances[:, None], -1, 1), rivals.thresholds)

    def on_top(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Of shape (classes, draws): whether the class has the top score, up to rounding."""
        scores = self.scores(start, stop)
        return scores >= scores.max(axis=0) - 2 * _ROUNDING * self.head.longest

    def votes(self, start: int, stop: int) -> NDArray[np.bool_]:
        """Of shape (classes, draws): whether the class wins the draw outright."""
        on_top = self.on_top(start, stop)
        return on_top & (on_top.sum(axis=0) == 1)
