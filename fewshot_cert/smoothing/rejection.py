"""The threshold below which no class is near enough, and the answer is "none of these"."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from fewshot_cert.bounds.false_accepts import (
    confident_rate,
    conformal_rank,
    draws_needed,
    highest_mean,
    highest_median,
    impostors_needed,
)
from fewshot_cert.encoders.checkpoint import Background
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.fitted import ROUNDING, TrimmedHead, trimmed_from
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.smoothing.sampler import WINDOW, Sampler
from fewshot_cert.smoothing.stopping import LARGEST_N
from fewshot_cert.validation import Number, Strict

_LOOSENING = 0.9  # of the least nearness of a support image to its own class
_BACKGROUND_SHARE = 0.9  # of other photos, that are turned away
_ABOVE_BLANKS = 0.01
_IS_BLANK = 0.8  # a class that is this near to a blank frame is one itself
_HIGHEST = 0.999
_CONFIDENCE = 0.95
_LEAST_DRAWS, _SPARE_DRAWS = 100, 2  # by default, so many times the fewest that could do

Threshold = Annotated[Number, Field(gt=-1, lt=1)]


class Calibration(Strict):
    """A threshold that was set on impostors, with what it promises and what that depends on."""

    threshold: Threshold
    radius: float
    false_accept: float  # on average over calibrations
    confident_false_accept: float  # for this one, with 95% confidence
    members_turned_away: float | None  # of the noisy supports, each left out in turn
    impostors: int
    draws: int
    alpha: float
    subject: str  # a digest of the encoder, σ, rule, way of reading and supports


@dataclass(frozen=True)
class Nearness:
    """How near embeddings are to each class, as a head with a threshold measures it."""

    supports: Tensor
    classes: Tensor
    is_trimmed: bool
    trim: int | None

    @cached_property
    def sums(self) -> Tensor:
        empty = self.supports.new_zeros(int(self.classes.max()) + 1, self.supports.shape[1])
        return empty.index_add(0, self.classes, self.supports)

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Of shape (K, N)."""
        if not self.is_trimmed:
            return functional.normalize(self.sums) @ embeddings.double().T
        head = TrimmedHead(self.supports, self.classes, range(len(self.sums)), trim=self.trim)
        return head.scores(embeddings.double())[:-1]

    def left_out(self, members: Tensor) -> Tensor:
        """Of an embedding of each support image to the rest of its class, where that has any."""
        shots = torch.bincount(self.classes)
        if not self.is_trimmed:
            rest = functional.normalize(self.sums[self.classes] - self.supports)
            return (rest * members).sum(dim=1)[shots[self.classes] > 1]
        found = [self.supports.new_empty(0)]
        for rows in self.classes.argsort(stable=True).split(shots.tolist()):
            if others := len(rows) - 1:
                cosines = members[rows] @ functional.normalize(self.supports[rows]).T
                cosines = cosines.fill_diagonal_(2).sort().values
                cut = min(trimmed_from(len(rows), self.trim), (others - 1) // 2)
                found.append(cosines[:, cut : others - cut].mean(dim=1))
        return torch.cat(found)


def default_threshold(nearness: Nearness, background: Background | None) -> float:
    """It turns away what is foreign, not what is merely similar, and promises nothing."""
    own = nearness.left_out(nearness.supports)
    floors = [_LOOSENING * own.min()] if len(own) else []
    if background:
        floors.append(nearness(background.photos).amax(dim=0).quantile(_BACKGROUND_SHARE))
        blanks = nearness(background.blanks).amax(dim=1)
        floors += list(blanks[blanks < _IS_BLANK] + _ABOVE_BLANKS)
    if not floors:
        raise InputError(
            "with one shot a class, this encoder gives nothing to set a threshold by: add shots, "
            "or give `reject` a number"
        )
    return float(torch.stack(floors).max().clamp(-_HIGHEST, _HIGHEST))


def calibrated(
    nearness: Nearness,
    sampler: Sampler,
    impostors: Sequence[Tensor],
    *,
    members: Tensor | None,
    rule: str,
    false_accept: float,
    radius: float,
    alpha: float,
    n: int | None,
    seed: int,
    subject: str,
    advance: Callable[[int], object],
) -> Calibration:
    """Of `false_accept`, α goes to the bound on each impostor, and α to the later certificate.

    `members` are the supports' mean embeddings under noise, for the price.
    """
    count, rate, reach = len(impostors), false_accept - 2 * alpha, radius / sampler.sigma
    if rate <= 0:
        raise InputError(
            f"`false_accept` must be above twice `alpha`, {2 * alpha:g}: lower `alpha`"
        )
    if count < (enough := impostors_needed(rate)):
        raise InputError(
            f"false_accept={false_accept:g} needs at least {enough:,} different impostors, but "
            f"there are {count:,}: add some, or raise it"
        )
    least = draws_needed(reach, alpha)
    n = n or max(_SPARE_DRAWS * least, _LEAST_DRAWS)
    if not least <= n <= LARGEST_N:
        raise InputError(
            f"radius {radius:g} needs at least {least:,} draws of each impostor at σ = "
            f"{sampler.sigma:g}: raise `n` or `sigma`, or lower `radius`"
        )
    highest, seen, worst = highest_median if rule == "median" else highest_mean, Counter[str](), []
    for image in impostors:
        draws = sampler.noisy(image, seed=derived_seed(seed, "impostor"), seen=seen)
        blocks = [nearness(draws(at, min(at + WINDOW, n)).cpu()) for at in range(0, n, WINDOW)]
        worst.append(highest(torch.cat(blocks, dim=1).numpy(), reach, alpha).max())
        advance(1)
    rank = conformal_rank(count, rate)
    if (threshold := float(sorted(worst)[rank - 1])) >= 1 - ROUNDING:
        raise InputError("the impostors can't be told from the classes: lower `radius`")
    own = torch.empty(0) if members is None else nearness.left_out(members)
    return Calibration(
        threshold=max(threshold, -_HIGHEST),
        radius=radius,
        false_accept=false_accept,
        confident_false_accept=confident_rate(count, rank, _CONFIDENCE) + 2 * alpha,
        members_turned_away=float((own <= threshold).double().mean()) if len(own) else None,
        impostors=count,
        draws=n,
        alpha=alpha,
        subject=subject,
    )
