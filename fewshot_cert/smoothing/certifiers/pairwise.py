"""Certifiers that name a class once it has passed the win test against every rival."""

import math
from abc import abstractmethod

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.budget import Plan
from fewshot_cert.bounds.radii import probit_radius
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.margins import Draws, Margins


def win_test(plan: Plan, classes: int) -> WinTest:
    """One share for each class. A loser spends it on being named, the winner on its radius."""
    return WinTest(plan.win_level / classes, plan.max_samples)


class PairwiseCertifier(Certifier):
    def bets(self, margins: Margins) -> Margins:
        """Values in [−1, 1] whose mean exceeds the threshold just when the rule says "beats"."""
        return margins

    def radius_from_mean(self, mean: Array, thresholds: Array) -> Array:
        """The radii that follow from lower bounds on the means of the bets."""
        return probit_radius(mean, thresholds)

    @abstractmethod
    def look(self, margins: Margins, level: float) -> Array:
        """A radius against each rival, each too large with probability at most `level`."""

    @abstractmethod
    def hoped_look(self, margins: Margins, plan: Plan) -> Array:
        """An optimistic guess at what the last look would give."""

    @abstractmethod
    def perfect_look(self, n: int, level: float, thresholds: Array) -> Array:
        """What `look` gives when all n margins are 1."""

    def winner(self, draws: Draws, plan: Plan) -> int | None:
        leader, margins = self._leader(draws)
        if margins is None:
            return None
        bets, test = self.bets(margins), win_test(plan, len(draws.head.labels))
        closest_first = np.argsort(bets.values.mean(axis=1) - bets.thresholds)
        passed = all(test.passes(bets.values[k], bets.thresholds[k]) for k in closest_first)
        return leader if passed else None

    def radius(self, draws: Draws, winner: int, plan: Plan) -> float:
        rivals = draws.head.rivals(winner)
        assert rivals is not None  # it has won
        looked = draws.margins(winner, rivals, plan.latest_look(draws.count))
        from_look = np.nan_to_num(self.look(looked, plan.look_level), nan=0.0)
        bets = self.bets(draws.margins(winner, rivals, draws.count))
        test = win_test(plan, len(draws.head.labels))
        # The minimum over rivals of the larger of two bounds. The second is dear, so it is
        # worked out only for rivals that could still lower the minimum.
        radius = math.inf
        for rival in np.argsort(from_look):
            if from_look[rival] >= radius:
                break
            from_test = self._radius_from_test(test, bets, rival)
            radius = min(radius, max(float(from_look[rival]), from_test))
        return radius

    def hoped_radius(self, draws: Draws, plan: Plan) -> float:
        _, margins = self._leader(draws)
        return 0.0 if margins is None else self.hoped_look(margins, plan).min(initial=math.inf)

    def ceiling(self, threshold: float, classes: int, plan: Plan) -> float:
        n, perfect = plan.max_samples, Margins(np.ones((1, 1)), np.array([threshold]))
        from_test = self._radius_from_test(win_test(plan, classes), self.bets(perfect), 0, n)
        from_look = self.perfect_look(n, plan.look_level, perfect.thresholds)
        return max(from_look.item(), from_test)

    def _radius_from_test(
        self, test: WinTest, bets: Margins, rival: int, repeats: int = 1
    ) -> float:
        threshold = bets.thresholds[rival]
        mean = test.lower_mean(bets.values[rival], threshold, repeats=repeats)
        return self.radius_from_mean(np.array(mean), threshold).item()

    def _leader(self, draws: Draws) -> tuple[int, Margins | None]:
        """The class that is ahead of all its rivals on these draws, if any is, with its margins.

        No other class can pass the win test. A class that isn't ahead of some challenger is out,
        so a few rounds find it without comparing all pairs.
        """
        scores = draws.mean_scores()
        contenders = np.ones(len(scores), dtype=bool)
        leader, margins = 0, None
        while contenders.any():
            challenger = int(np.where(contenders, scores, -np.inf).argmax())
            contenders[challenger] = False
            if rivals := draws.head.rivals(challenger):
                leader, margins = challenger, draws.margins(challenger, rivals, draws.count)
                bets = self.bets(margins)
                unbeaten = rivals.classes[bets.values.mean(axis=1) <= bets.thresholds]
                contenders &= np.bincount(unbeaten, minlength=len(scores)) > 0
        return leader, margins
