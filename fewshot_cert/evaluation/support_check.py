"""What a support set says about itself, when each image is labelled by a head fitted without it.

These are estimates from mean embeddings, and no certificates.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.intervals import clopper_pearson_lower, clopper_pearson_upper
from fewshot_cert.protocol.intervals import Estimate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import Indices, Label
from fewshot_cert.smoothing.support import SupportSet

_MOST_FOLDS = 10
_SAME_PICTURE = 0.97  # a cosine
_ROWS_AT_ONCE = 1024
_TAIL = 0.025
# Each image also helps to label the others, so their mistakes go together.
_WORTH_OF_A_TRIAL = 0.5
_DRAWS = 8  # of each image, to see how its margins spread
# The margin, in its own deviations, that about 1,000 draws need in order to prove a radius of ρσ.
_FOR_A_LABEL, _FOR_EACH_SIGMA, _LARGEST_RADIUS = 0.12, 1.1, 2.4


class Suspect(NamedTuple):
    row: int  # of the support set
    looks_like: Label
    shortfall: float  # of its own class's score


@dataclass(frozen=True)
class SupportCheck:
    accuracy: Estimate | None  # None if no class has two images
    by_class: dict[Label, Estimate | None]
    misfiled: list[Suspect]  # the most doubtful first
    near_duplicates: list[tuple[int, int]]
    confusions: list[tuple[Label, Label, int]]  # a class, what it was taken for, and how often


def check_support(classifier: SmoothedClassifier) -> SupportCheck:
    """Find the support images that don't fit their class, and estimate the accuracy.

    Args:
        classifier: with its classes enrolled. Nothing is embedded anew.

    Returns:
        Accuracies with 95% intervals, and doubtful images by the order of their enrolment.

    Example:
        >>> found = check_support(classifier)
        >>> found.accuracy.value, found.misfiled
        (1.0, [])
    """
    support = classifier.support
    embeddings, classes, labels = support.embeddings(), support.indices().numpy(), classifier.labels
    guesses, shortfalls = np.full(len(classes), -1), np.zeros(len(classes))
    for rows, scores in _held_out_scores(support, embeddings[:, None]):
        guesses[rows] = scores[:, 0].argmax(axis=1)
        shortfalls[rows] = scores[:, 0].max(axis=1) - scores[np.arange(len(rows)), 0, classes[rows]]
    scored, right = guesses >= 0, guesses == classes
    wrong = sorted(np.flatnonzero(scored & ~right).tolist(), key=lambda row: -shortfalls[row])
    confused = Counter((labels[classes[row]], labels[guesses[row]]) for row in wrong)
    hits, trials = (np.bincount(classes, each).astype(int).tolist() for each in (right, scored))
    estimate = partial(proportion, worth=_WORTH_OF_A_TRIAL)
    return SupportCheck(
        estimate(sum(hits), sum(trials)),
        dict(zip(labels, map(estimate, hits, trials), strict=True)),
        [Suspect(row, labels[guesses[row]], float(shortfalls[row])) for row in wrong],
        _near_duplicates(functional.normalize(embeddings).float()),
        [(*pair, count) for pair, count in confused.most_common()],
    )


def expected_shares(
    classifier: SmoothedClassifier, images: Iterable[Tensor], radius: float
) -> tuple[float, float]:
    """From its own support images: the share that would be right, and right at the radius."""
    sampler, support = classifier.sampler, classifier.support
    draws = torch.stack([sampler.noisy(image, seed=0)(0, _DRAWS).cpu() for image in images])
    classes, steadiness = support.indices().numpy(), []
    for rows, scores in _held_out_scores(support, draws):
        own = np.arange(len(rows)), classes[rows]
        margins = scores[own[0], :, own[1]][:, :, None] - scores
        ratios = margins.mean(axis=1) / margins.std(axis=1, ddof=1).clip(1e-12)
        ratios[own] = np.inf
        steadiness += ratios.min(axis=1).tolist()
    reach = radius / classifier.sigma
    needed = _FOR_A_LABEL + _FOR_EACH_SIGMA * reach if reach < _LARGEST_RADIUS else np.inf
    found = np.array(steadiness)
    return float(np.mean(found > _FOR_A_LABEL)), float(np.mean(found > needed))


def proportion(hits: int, trials: int, worth: float = 1) -> Estimate | None:
    """`worth` is that of a trial, in independent ones."""
    if not trials:
        return None
    ends = clopper_pearson_lower, clopper_pearson_upper
    low, high = (end(worth * hits, worth * trials, _TAIL) for end in ends)
    return Estimate(hits / trials, low.item(), high.item())


def _held_out_scores(support: SupportSet, draws: Tensor) -> Iterator[tuple[Indices, Array]]:
    """For each fold, its rows and their scores (rows, draws, classes).

    A fold takes one image from every class, so that no class is at a disadvantage.
    """
    embeddings, classes = support.embeddings(), support.indices()
    shots = torch.bincount(classes)
    places = torch.empty_like(classes)
    places[classes.argsort(stable=True)] = torch.cat([torch.arange(n) for n in shots.tolist()])
    folds = (places % _MOST_FOLDS).where((shots[classes] > 1) & (len(shots) > 1), -1)
    for fold in range(int(folds.max()) + 1):
        held, kept = (folds == fold).nonzero().flatten(), folds != fold
        # The trimmed head's untrimmed form stands in for it.
        weights, biases = support.fit(embeddings[kept], classes[kept])
        for rows in held.split(_ROWS_AT_ONCE):
            yield rows.numpy(), (draws[rows] @ weights.T + biases).numpy()


def _near_duplicates(directions: Tensor) -> list[tuple[int, int]]:
    """Each image with the earlier one that is most like it, if that is very like it."""
    pairs = []
    for start in range(0, len(directions), _ROWS_AT_ONCE):
        block = directions[start : start + _ROWS_AT_ONCE] @ directions[: start + _ROWS_AT_ONCE].T
        cosines, earlier = block.tril(start - 1).max(dim=1)
        alike = (cosines > _SAME_PICTURE).nonzero().flatten().tolist()
        pairs += [(int(earlier[row]), start + row) for row in alike]
    return pairs
