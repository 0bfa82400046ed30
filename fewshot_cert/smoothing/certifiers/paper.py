"""Algorithms 1 and 2 of Pautov et al. (2022), mended, as a baseline."""

import math

import numpy as np

from fewshot_cert.bounds.intervals import squared_distance_width
from fewshot_cert.bounds.spending import AlphaSpending, split_alpha
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.certifiers.mean import Lipschitz
from fewshot_cert.smoothing.fitted import LinearHead
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.stopping import DEFAULT_N, StoppingRule

_MAX_SAMPLES = 500_000


class Paper(Certifier):
    """Adds n draws at a time until one class's interval on ‖g − c‖² lies below all the others."""

    rule, bound = "mean", "paper"
    _lipschitz = Lipschitz()

    def spending(self, stopping: StoppingRule) -> AlphaSpending:
        step = stopping.n or DEFAULT_N
        limit = stopping.max_samples or max(_MAX_SAMPLES, step)
        if limit > step * _MAX_SAMPLES:
            raise InputError(
                f"`paper` reads after every n draws, at most {_MAX_SAMPLES:,} times: raise `n` or "
                "lower `max_samples`"
            )
        reads = (*range(step, limit, step), limit)
        return split_alpha(stopping.alpha, reads=reads, looks=() if stopping.label_only else reads)

    def winner(self, draws: Draws, spending: AlphaSpending) -> int | None:
        scores, head = draws.mean_scores(draws.count), draws.head
        assert isinstance(head, LinearHead)
        level = spending.win_level / (len(scores) * len(spending.reads))
        width = squared_distance_width(draws.count / 2, level, length=max(head.longest, 1))
        # A pair gives ⟨f − c, f′ − c⟩ = ⟨f, f′⟩ − s(f) − s(f′). The first term shifts every
        # class's interval alike, so it can be left out of a comparison between them.
        centres = -2 * scores
        nearest = int(centres.argmin())
        apart = centres[nearest] + width < np.delete(centres, nearest).min() - width
        return nearest if apart and draws.head.rivals(nearest) else None

    def radius(self, draws: Draws, winner: int, spending: AlphaSpending) -> float:
        margins = draws.margins(winner, spending.latest_look(draws.count))
        assert margins is not None  # it has won
        return float(self._lipschitz.looks(margins, spending.look_level).min(initial=math.inf))

    def hoped_radius(self, draws: Draws, spending: AlphaSpending) -> float:
        return self._lipschitz.hoped_radius(draws, spending)

    def ceiling(self, threshold: float, classes: int, spending: AlphaSpending) -> float:
        thresholds = np.array([threshold])
        return self._lipschitz.perfect_look(
            spending.max_samples, spending.look_level, thresholds
        ).item()
