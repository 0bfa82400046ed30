"""Losses on several noisy copies of each query. Logits are (copies, queries, classes)."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_WANTED_RADIUS = 2.0  # in units of σ; about the most that 1,000 draws prove under the mean rule
# The mean rule must allow for unseen draws with a margin of −1. At 1,000 draws, that costs about as
# much radius as this much more spread would.
_UNSEEN_SPREAD = 0.12


def consistency(logits: Tensor) -> Tensor:
    """KL from the copies' mean prediction to each copy's (Jeong and Shin 2020)."""
    each = logits.log_softmax(dim=2)
    mean = _mean_prediction(each)
    return (mean.exp() * (mean - each)).sum(dim=2).mean()


def misalignment(embeddings: Tensor) -> Tensor:
    """One less the mean cosine between two copies' unit embeddings (copies, queries, width).

    It narrows the margins' spread in every direction, and so for classes that training never saw.
    """
    return embeddings.var(dim=0).sum(dim=1).mean()


def radius_hinge(logits: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """How far the estimated radius falls short, for rightly labelled queries, as in MACER."""
    radii = estimated_radii(logits, weights, targets)
    return (_WANTED_RADIUS - radii).clamp(0, _WANTED_RADIUS).mean()


def estimated_radii(logits: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
    """In units of σ, against each query's nearest rival. Negative if that rival wins.

    Where the margin Z − t is about normal, a shift of ρσ lowers its mean by ρ deviations. So the
    radius is the ρ at which its low quantile, mean − ρ·deviation, reaches zero.
    """
    own = functional.one_hot(targets, len(weights)).bool()
    distances = torch.cdist(weights[targets], weights).clamp(min=1e-6)
    margins = (logits[:, own][..., None] - logits) / distances
    deviations = (margins.var(dim=0) + 1e-6).sqrt()
    return (margins.mean(dim=0) / (deviations + _UNSEEN_SPREAD)).masked_fill(own, math.inf).amin(1)


def smoothed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Of the copies' mean prediction: what SmoothAdv's attack raises (Salman et al. 2019)."""
    return functional.nll_loss(_mean_prediction(logits.log_softmax(dim=2)), targets)


def _mean_prediction(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.logsumexp(dim=0) - math.log(len(log_probabilities))
