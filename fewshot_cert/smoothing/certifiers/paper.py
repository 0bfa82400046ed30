"""Algorithms 1 and 2 of Pautov et al. (2022), mended, as a baseline."""

import math

import numpy as np

from fewshot_cert.bounds.budget import Plan, split_alpha
from fewshot_cert.bounds.intervals import squared_distance_width
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.certifiers.mean import Lipschitz
from fewshot_cert.smoothing.goal import DEFAULT_N, Goal
from fewshot_cert.smoothing.margins import Draws

_MAX_SAMPLES = 500_000


class Paper(Certifier):
    """Adds n draws at a time until one class's interval on ‖g − c‖² lies below all the others."""

    rule, bound = "mean", "paper"
    _lipschitz = Lipschitz()

    def plan(self, goal: Goal) -> Plan:
        step = goal.n or DEFAULT_N
        limit = goal.max_samples or max(_MAX_SAMPLES, step)
        if limit > step * _MAX_SAMPLES:
            raise InputError(
                f"`paper` reads after every n draws, at most {_MAX_SAMPLES:,} times: raise `n` or "
                "lower `max_samples`"
            )
        reads = (*range(step, limit, step), limit)
        return split_alpha(goal.alpha, reads=reads, looks=() if goal.label_only else reads)

    def winner(self, draws: Draws, plan: Plan) -> int | None:
        scores = draws.mean_scores(draws.count)
        level = plan.win_level / (len(scores) * len(plan.reads))
        width = squared_distance_width(draws.count / 2, level, length=max(draws.head.longest, 1))
        # A pair gives ⟨f − c, f′ − c⟩ = ⟨f, f′⟩ − s(f) − s(f′). The first term shifts every
        # class's interval alike, so it can be left out of a comparison between them.
        centres = -2 * scores
        nearest = int(centres.argmin())
        apart = centres[nearest] + width < np.delete(centres, nearest).min() - width
        return nearest if apart and draws.head.rivals(nearest) else None

    def radius(self, draws: Draws, winner: int, plan: Plan) -> float:
        contest = draws.contest(winner, plan.latest_look(draws.count))
        assert contest is not None  # it has won
        return float(self._lipschitz.looks(contest, plan.look_level).min(initial=math.inf))

    def hoped_radius(self, draws: Draws, plan: Plan) -> float:
        return self._lipschitz.hoped_radius(draws, plan)

    def ceiling(self, threshold: float, classes: int, plan: Plan) -> float:
        thresholds = np.array([threshold])
        return self._lipschitz.perfect_look(plan.max_samples, plan.look_level, thresholds).item()
