"""What the adaptive loop needs from a bound. Radii here are in units of σ."""

from abc import ABC, abstractmethod

from fewshot_cert.bounds.budget import FIRST_READ, Plan, growing_sizes, split_alpha
from fewshot_cert.smoothing.contest import Contest
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.margins import Draws

# Reading the win test costs no α, so it is read often. Each look takes a share, so they are fewer.
_READ_GROWTH = 1.04
_LOOK_GROWTH = 4 / 3


class Certifier(ABC):
    rule: str
    bound: str

    def plan(self, goal: Goal) -> Plan:
        """The reads, looks and levels of a call."""
        if goal.radii:
            looks = growing_sizes(FIRST_READ, goal.sample_limit, growth=_LOOK_GROWTH, block=16)
            return split_alpha(goal.alpha, reads=looks, looks=looks)
        reads = growing_sizes(
            goal.n or FIRST_READ, goal.sample_limit, growth=_READ_GROWTH, block=32
        )
        return split_alpha(goal.alpha, reads=reads, looks=(goal.n,) if goal.n else ())

    @abstractmethod
    def winner(self, draws: Draws, plan: Plan) -> int | None:
        """The class that the draws prove to be the smoothed classifier's, if there is one."""

    def is_clear(self, contest: Contest, rounding: float) -> bool:
        """Whether a winner's margins, by this rule, are too wide to be the encoder's rounding."""
        return bool((contest.rough_means() > contest.thresholds + rounding).all())

    @abstractmethod
    def radius(self, draws: Draws, winner: int, plan: Plan) -> float:
        """The radius that the draws prove for the winner."""

    @abstractmethod
    def hoped_radius(self, draws: Draws, plan: Plan) -> float:
        """An optimistic guess at the radius that the last look would give. It proves nothing."""

    @abstractmethod
    def ceiling(self, threshold: float, classes: int, plan: Plan) -> float:
        """The radius that perfect draws would give, for a class with this highest threshold."""
