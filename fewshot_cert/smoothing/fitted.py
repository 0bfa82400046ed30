"""A head that is fitted to a support set: the contests that each outcome must win.

An outcome holds if it wins all of its contests, and at most one outcome can. In each contest, one
row of scores less another, over a distance, is a margin in [−1, 1] that must exceed a threshold.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn import functional

from fewshot_cert.bounds import Array
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError

Label = str | int
Indices = NDArray[np.intp]
ROUNDING = 1e-6  # differences this small, relative to the weights, never count as a win
_ZERO = -1  # with a threshold, the last row of scores is zero


class Unknown(Enum):
    """The answer "none of these". Unlike an abstention, it is proved, and has a radius."""

    UNKNOWN = "unknown"

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


UNKNOWN = Unknown.UNKNOWN
Answer = Label | Unknown


@dataclass(frozen=True)
class Rivals:
    """The contests of one outcome, each against another that could beat it."""

    classes: Indices  # those other outcomes
    distances: Array
    thresholds: Array  # inside (−1, 1)
    # The rows of scores, its own and the rivals', for each way that an adversary may choose.
    rows: Sequence[tuple[int | Indices, Indices]]

    @property
    def highest_threshold(self) -> float:
        return float(self.thresholds.max(initial=-1))

    def gaps(self, scores: Any, among: Indices | slice) -> Any:
        """Its own scores less its rivals', at the adversary's best. For arrays or tensors."""
        least = torch.minimum if isinstance(scores, Tensor) else np.minimum
        pairs = (
            (own if isinstance(own, int) else own[among], other[among]) for own, other in self.rows
        )
        return reduce(least, (scores[own] - scores[other] for own, other in pairs))


class FittedHead(ABC):
    """All that the certifier knows of the classes.

    With a `threshold`, a class must also be near enough, and UNKNOWN holds where none is.
    """

    poisoned, poisoned_in_all = 0, False
    fingerprint: str

    def __init__(self, labels: Sequence[Label], threshold: float | None) -> None:
        self.labels, self.threshold = tuple(labels), threshold
        self.outcomes: tuple[Answer, ...] = (*labels, *[UNKNOWN] * (threshold is not None))
        self._rivals: dict[int, Rivals | None] = {}

    @abstractmethod
    def scores(self, embeddings: Tensor) -> Tensor:
        """Rows of scores, of shape (rows, N), for embeddings (N, D). They are differentiable."""

    @abstractmethod
    def class_scores(self, scores: Array) -> Array:
        """From one column of scores, a number for each class. The best class has the highest."""

    @abstractmethod
    def _against_classes(self, index: int) -> Rivals | None: ...

    @abstractmethod
    def _nearness_rows(self) -> tuple[Indices, Indices]:
        """For each class, the rows that hold the least and the most that its nearness can be."""

    def ranking(self, scores: Array) -> Array:
        """`class_scores`, and then a lower one for UNKNOWN."""
        ranks = self.class_scores(scores)
        return ranks if self.threshold is None else np.append(ranks, ranks.min() - 1)

    def best_label(self, embedding: Tensor) -> Label:
        """The class with the highest score, with no smoothing and no guarantee."""
        return self.labels[
            int(self.class_scores(self.scores(embedding[None].cpu())[:, 0].numpy()).argmax())
        ]

    def rivals(self, index: int) -> Rivals | None:
        """The contests of an outcome, or None if one of them can never be won."""
        if index not in self._rivals:
            self._rivals[index] = self._find_rivals(index)
        return self._rivals[index]

    @cached_property
    def easiest_threshold(self) -> float | None:
        """The highest threshold of the outcome where that is lowest: −1 if it has no rivals."""
        each = (self._find_rivals(index) for index in range(len(self.outcomes)))
        return min((r.highest_threshold for r in each if r), default=None)

    @property
    def has_gaps(self) -> bool:
        """Whether whole regions have no outcome, and not only the ties between two."""
        return self.threshold is not None or self.poisoned > 0

    def _find_rivals(self, index: int) -> Rivals | None:
        if self.threshold is None:
            return self._against_classes(index)
        (least, most), unknown = self._nearness_rows(), len(self.labels)
        if index == unknown:
            thresholds = np.full(unknown, ROUNDING - self.threshold)
            return Rivals(np.arange(unknown), np.ones(unknown), thresholds, [(_ZERO, most)])
        if not (among := self._against_classes(index)):
            return None
        return Rivals(
            np.append(among.classes, unknown),
            np.append(among.distances, 1),
            np.append(among.thresholds, self.threshold + ROUNDING),
            [
                (
                    np.append(np.broadcast_to(own, other.shape), least[index]),
                    np.append(other, _ZERO),
                )
                for own, other in among.rows
            ],
        )


class LinearHead(FittedHead):
    """Scores ⟨w_k, e⟩ + b_k. Nearness is the cosine to a class's unit-length row of `centres`."""

    def __init__(
        self,
        weights: Tensor,
        biases: Tensor,
        labels: Sequence[Label],
        centres: Tensor | None = None,
        threshold: float | None = None,
    ) -> None:
        super().__init__(labels, threshold)
        self.weights = self._rows = weights.detach().double()
        self.biases: Array = biases.detach().cpu().double().numpy()
        self.fingerprint = fingerprint([self.weights, biases, self.labels])
        if threshold is not None and centres is not None:
            self._rows = torch.cat([self.weights, centres, torch.zeros_like(centres[:1])])
            self.fingerprint = fingerprint([self.fingerprint, centres, threshold])
        self._weights: Array = self.weights.cpu().numpy()
        self.longest = float(np.linalg.norm(self._weights, axis=1).max())

    def scores(self, embeddings: Tensor) -> Tensor:
        return self._rows.to(embeddings.device) @ embeddings.T

    def class_scores(self, scores: Array) -> Array:
        return scores[: len(self.labels)] + self.biases

    def _nearness_rows(self) -> tuple[Indices, Indices]:
        rows = len(self.labels) + np.arange(len(self.labels))
        return rows, rows

    def _against_classes(self, index: int) -> Rivals | None:
        distances = cdist(self._weights[index, None], self._weights)[0]
        deficits = self.biases - self.biases[index]
        rounding = ROUNDING * self.longest
        can_win = deficits >= -distances - rounding
        can_win[index] = False
        distances, deficits = distances[can_win], deficits[can_win]
        if (distances <= rounding).any():
            return None
        thresholds = np.maximum(deficits / distances, -1) + ROUNDING
        if (thresholds >= 1).any():
            return None
        others = np.flatnonzero(can_win)
        return Rivals(others, distances, thresholds, [(int(index), others)])


class TrimmedHead(FittedHead):
    """Scores a class by its supports' cosines, without the `trim` highest and the `trim` lowest.

    Replacing j ≤ `trim` of its supports can shift that window of ranks by j at most. So with
    `poisoned`, a class must win with its window shifted down, and its rival's shifted up.
    """

    def __init__(
        self,
        supports: Tensor,
        classes: Tensor,
        labels: Sequence[Label],
        *,
        trim: int | None = None,
        poisoned: int = 0,
        poisoned_in_all: bool = False,
        threshold: float | None = None,
    ) -> None:
        super().__init__(labels, threshold)
        self.supports, self.classes = functional.normalize(supports.double()), classes
        self.trim, self.poisoned, self.poisoned_in_all = trim, poisoned, poisoned_in_all
        shots = torch.bincount(classes)
        fewest = int(shots.min())
        if fewest <= 2 * (needed := max(trim or 0, poisoned)):
            raise InputError(
                f"class {labels[int(shots.argmin())]!r} has {fewest} support images, but trimming "
                f"{needed} from each end needs {2 * needed + 1}: add some, or lower `poisoned`"
            )
        if poisoned > trimmed_from(fewest, trim):
            raise InputError(
                f"the head trims {trimmed_from(fewest, trim)} from each end, and so can't "
                f"withstand poisoned={poisoned}: make the classifier with trim={poisoned}"
            )
        # Classes of equal size are sorted together.
        members = classes.argsort(stable=True).split(shots.tolist())
        alike = [(shots == size).nonzero().flatten() for size in shots.unique()]
        self._members = [torch.stack([members[k] for k in group]) for group in alike]
        self._order = torch.cat(alike).argsort()
        given = [trim, poisoned, poisoned_in_all, threshold]
        self.fingerprint = fingerprint([self.supports, classes, self.labels, given])

    def scores(self, embeddings: Tensor) -> Tensor:
        """A block of K rows for each shift of the window, from −`poisoned` up; then zero."""
        cosines, shifts = self.supports.to(embeddings.device) @ embeddings.T, self.poisoned
        blocks = []
        for members in self._members:
            ranked, shots = cosines[members].sort(dim=1).values, members.shape[1]
            cut = trimmed_from(shots, self.trim)
            windows = (ranked[:, cut + j : shots - cut + j] for j in range(-shifts, shifts + 1))
            blocks.append(torch.stack([window.mean(dim=1) for window in windows]))
        rows = torch.cat(blocks, dim=1)[:, self._order].flatten(0, 1)
        return torch.cat([rows, torch.zeros_like(rows[:1])])

    def class_scores(self, scores: Array) -> Array:
        return scores[self._shifted(0)]

    def _nearness_rows(self) -> tuple[Indices, Indices]:
        return self._shifted(-self.poisoned), self._shifted(self.poisoned)

    def _against_classes(self, index: int) -> Rivals:
        others, most = np.delete(np.arange(len(self.labels)), index), self.poisoned
        shares = (
            [(j, most - j) for j in range(most + 1)] if self.poisoned_in_all else [(most, most)]
        )
        rows = [(int(self._shifted(-own)[index]), self._shifted(up)[others]) for own, up in shares]
        return Rivals(others, np.full(len(others), 2.0), np.full(len(others), ROUNDING), rows)

    def _shifted(self, shift: int) -> Indices:
        return (self.poisoned + shift) * len(self.labels) + np.arange(len(self.labels))


def trimmed_from(shots: int, trim: int | None) -> int:
    """How many cosines are dropped at each end: by default a quarter, and from three shots, one."""
    return max(shots // 4, int(shots >= 3)) if trim is None else trim
