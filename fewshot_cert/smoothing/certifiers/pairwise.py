"""Certifiers that name a class once it has passed the win test against every rival."""

import math
from abc import abstractmethod

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.budget import Plan
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.certifiers.nearest import Weakest, least_of_larger
from fewshot_cert.smoothing.contest import Contest, Indices
from fewshot_cert.smoothing.margins import Draws

WIN_OR_LOSS = np.array([1.0, -1.0])  # bets against a threshold of 0, where only counts matter


def win_test(plan: Plan, classes: int) -> WinTest:
    """One share for each class. A loser spends it on being named, the winner on its radius."""
    return WinTest(plan.win_level / classes, plan.max_samples)


class PairwiseCertifier(Certifier):
    """Each rival gets the larger of two radii: the latest look's, and the win test's."""

    @abstractmethod
    def leads(self, contest: Contest) -> Array:
        """Positive for the rivals that the class is ahead of, by the rule, on these draws."""

    @abstractmethod
    def passes(self, contest: Contest, test: WinTest) -> bool:
        """Whether the test passes against every rival, of which there is at least one."""

    def passes_once(self, contest: Contest, test: WinTest) -> bool:
        """Likewise, at the test's level, in a call that reads its draws only once."""
        return self.passes(contest, test)

    @abstractmethod
    def look(self, contest: Contest, level: float, among: Indices) -> Weakest:
        """From a radius against each rival, each too large with probability at most `level`."""

    @abstractmethod
    def tested(self, contest: Contest, test: WinTest, rival: int, known: float) -> float:
        """The radius that the win test gives against one rival, or `known` if that is larger."""

    @abstractmethod
    def tested_floors(self, contest: Contest, test: WinTest) -> Array:
        """Radii that the win test is sure to give against each rival."""

    @abstractmethod
    def hoped_look(self, contest: Contest, plan: Plan) -> float:
        """An optimistic guess at what the last look would give against the weakest rival."""

    def winner(self, draws: Draws, plan: Plan) -> int | None:
        leader, contest = self._leader(draws)
        if contest is None:
            return None
        test = win_test(plan, len(draws.head.labels))
        passes = self.passes_once if len(plan.reads) == 1 else self.passes
        return leader if not len(contest.thresholds) or passes(contest, test) else None

    def radius(self, draws: Draws, winner: int, plan: Plan) -> float:
        looked = draws.contest(winner, plan.latest_look(draws.count))
        whole = draws.contest(winner, draws.count)
        assert looked is not None  # it has won
        assert whole is not None
        test = win_test(plan, len(draws.head.labels))
        return least_of_larger(
            len(whole.thresholds),
            lambda among: self.look(looked, plan.look_level, among),
            lambda rival, known: self.tested(whole, test, rival, known),
            lambda: self.tested_floors(whole, test),
        )

    def hoped_radius(self, draws: Draws, plan: Plan) -> float:
        _, contest = self._leader(draws)
        if contest is None:
            return 0.0
        return self.hoped_look(contest, plan) if len(contest.thresholds) else math.inf

    def _leader(self, draws: Draws) -> tuple[int, Contest | None]:
        """The class that is ahead of all its rivals on these draws, if any is, with its contest.

        No other class can pass the win test. A class that isn't ahead of some challenger is out,
        so a few rounds find it without comparing all pairs.
        """
        scores = draws.mean_scores(draws.count)
        contenders = np.ones(len(scores), dtype=bool)
        leader, contest = 0, None
        while contenders.any():
            challenger = int(np.where(contenders, scores, -np.inf).argmax())
            contenders[challenger] = False
            if challenge := draws.contest(challenger, draws.count):
                leader, contest = challenger, challenge
                unbeaten = contest.rivals.classes[self.leads(contest) <= 0]
                contenders &= np.bincount(unbeaten, minlength=len(scores)) > 0
        return leader, contest
