"""Certifiers that name a class once it has passed the win test against every rival."""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from fewshot_cert.bounds import Array
from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.spending import AlphaSpending
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.fitted import Indices
from fewshot_cert.smoothing.margins import Draws, PairwiseMargins

WIN_OR_LOSS = np.array([1.0, -1.0])  # bets against a threshold of 0, where only counts matter
Weakest = tuple[int, float]
"""Among some rivals, the position of the one with the least radius, and that radius."""


def win_test(spending: AlphaSpending, classes: int) -> WinTest:
    """One share for each class. A loser spends it on being named, the winner on its radius."""
    return WinTest(spending.win_level / classes, spending.max_samples)


class PairwiseCertifier(Certifier):
    """Each rival gets the larger of two radii: the latest look's, and the win test's."""

    takes_any_head = True

    @abstractmethod
    def leads(self, margins: PairwiseMargins) -> Array:
        """Positive for the rivals that the class is ahead of, by the rule, on these draws."""

    @abstractmethod
    def passes(self, margins: PairwiseMargins, test: WinTest) -> bool:
        """Whether the test passes against every rival, of which there is at least one."""

    def passes_once(self, margins: PairwiseMargins, test: WinTest) -> bool:
        """Likewise, at the test's level, in a call that reads its draws only once."""
        return self.passes(margins, test)

    @abstractmethod
    def look(self, margins: PairwiseMargins, level: float, among: Indices) -> Weakest:
        """From a radius against each rival, each too large with probability at most `level`."""

    @abstractmethod
    def tested(self, margins: PairwiseMargins, test: WinTest, rival: int, known: float) -> float:
        """The radius that the win test gives against one rival, or `known` if that is larger."""

    @abstractmethod
    def tested_floors(self, margins: PairwiseMargins, test: WinTest) -> Array:
        """Radii that the win test is sure to give against each rival."""

    @abstractmethod
    def hoped_look(self, margins: PairwiseMargins, spending: AlphaSpending) -> float:
        """An optimistic guess at what the last look would give against the weakest rival."""

    def winner(self, draws: Draws, spending: AlphaSpending) -> int | None:
        leader, margins = self._leader(draws)
        if margins is None:
            return None
        test = win_test(spending, len(draws.head.outcomes))
        passes = self.passes_once if len(spending.reads) == 1 else self.passes
        return leader if not len(margins.thresholds) or passes(margins, test) else None

    def radius(self, draws: Draws, winner: int, spending: AlphaSpending) -> float:
        looked = draws.margins(winner, spending.latest_look(draws.count))
        whole = draws.margins(winner, draws.count)
        assert looked is not None  # it has won
        assert whole is not None
        test = win_test(spending, len(draws.head.outcomes))
        return least_of_larger(
            len(whole.thresholds),
            partial(self.look, looked, spending.look_level),
            partial(self.tested, whole, test),
            partial(self.tested_floors, whole, test),
        )

    def hoped_radius(self, draws: Draws, spending: AlphaSpending) -> float:
        _, margins = self._leader(draws)
        if margins is None:
            return 0.0
        return self.hoped_look(margins, spending) if len(margins.thresholds) else math.inf

    def _leader(self, draws: Draws) -> tuple[int, PairwiseMargins | None]:
        """The class that is ahead of all its rivals on these draws, if any is, with its margins.

        No other class can pass the win test. A class that isn't ahead of some challenger is out,
        so a few rounds find it without comparing all pairs.
        """
        scores = draws.mean_scores(draws.count)
        contenders = np.ones(len(scores), dtype=bool)
        leader, margins = 0, None
        while contenders.any():
            challenger = int(np.where(contenders, scores, -np.inf).argmax())
            contenders[challenger] = False
            if challenge := draws.margins(challenger, draws.count):
                leader, margins = challenger, challenge
                unbeaten = margins.rivals.classes[self.leads(margins) <= 0]
                contenders &= np.bincount(unbeaten, minlength=len(scores)) > 0
        return leader, margins


def weakest(radii: Array) -> Weakest:
    position = int(radii.argmin())
    return position, max(0.0, float(radii[position]))  # NaN becomes 0


def least_of_larger(
    rivals: int,
    first: Callable[[Indices], Weakest],
    larger: Callable[[int, float], float],
    floors: Callable[[], Array],
) -> float:
    """Every rival is shown to have one radius that is at least the result.

    Args:
        first: the first radius, of the weakest of the given rivals.
        larger: from a rival and its first radius, the larger of its two.
        floors: for all rivals, values that their second radii are sure to reach.
    """
    least, unsettled, floors = math.inf, np.arange(rivals), cache(floors)
    while len(unsettled):
        position, radius = first(unsettled)
        if radius < least:
            least = min(least, larger(int(unsettled[position]), radius))
        if radius >= least:
            break
        unsettled = np.delete(unsettled, position)
        unsettled = unsettled[~(floors()[unsettled] >= least)]
    return least
