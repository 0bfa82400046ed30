"""The sequential test: draw a block, update the win test, look if it is time, stop or go on."""

import time
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from fewshot_cert.bounds.spending import AlphaSpending, split_alpha
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.fitted import ROUNDING, FittedHead, Label
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.stopping import StoppingRule

_DRAWS_FOR_A_LABEL = 256  # even when no radius is in reach, a label is worth this many


class SequentialTest:
    """What the draws of one image have proved so far about one question."""

    def __init__(self, question: "Question", sampler: Sampler) -> None:
        self.question, self._sigma = question, sampler.sigma
        self._rounding = sampler.encoder.tolerance
        self._reads = iter(question.spending.reads)  # like α's shares, fixed before any draw
        self.next_read: int | None = next(self._reads)  # in draws; None once it has stopped
        self.winner: int | None = None
        self.radius, self.samples, self.seconds = 0.0, 0, 0.0

    def run(self, embeddings: Callable[[int, int], Tensor]) -> "Finding":
        """The whole loop, for one image alone. The scheduler takes the same steps for many."""
        draws = Draws(self.question.head)
        while self.next_read:
            draws.extend(embeddings(draws.count, self.next_read))
            self.update(draws)
        return Finding(self.winner, float(self.radius), self.samples, self.seconds)

    def update(self, draws: Draws) -> None:
        """Take in the first `next_read` draws."""
        began, self.samples = time.perf_counter(), draws.count
        certifier, spending = self.question.certifier, self.question.spending
        # The win test is valid at any time, so reading it again costs no α.
        if self.winner is None and (leader := certifier.winner(draws, spending)) is not None:
            margins = draws.margins(leader, draws.count)
            if margins and certifier.is_clear(margins, self._rounding):
                self.winner = leader
        # Every look has its own share of α, so the best of them may be kept.
        if self.winner is not None and spending.looks:
            looked = self._sigma * certifier.radius(draws, self.winner, spending)
            self.radius = max(self.radius, looked)
        self.next_read = None if self._may_stop(draws) else next(self._reads, None)
        self.seconds += time.perf_counter() - began

    def _may_stop(self, draws: Draws) -> bool:
        """Giving up proves nothing, and so it may rest on a guess."""
        head, certifier, stopping, spending, expected = self.question
        open_radii = [radius for radius in stopping.radii if radius >= self.radius]
        if self.winner is None and self.samples < _DRAWS_FOR_A_LABEL:
            return False
        if self.winner is not None and (
            not any(open_radii) or expected not in (None, head.outcomes[self.winner])
        ):
            return True
        aim = min(open_radii, default=0.0) + stopping.tolerance
        if self.winner is None and head.has_gaps and not aim:  # perhaps no outcome holds here
            at_the_end = (spending.max_samples,)
            aim, spending = (
                ROUNDING,
                split_alpha(stopping.alpha, reads=at_the_end, looks=at_the_end),
            )
        return aim > 0 and self._sigma * certifier.hoped_radius(draws, spending) < aim


class Finding(NamedTuple):
    winner: int | None
    radius: float
    samples: int
    seconds: float  # that it would take alone


class Question(NamedTuple):
    """One certificate to be had from an image's draws."""

    head: FittedHead
    certifier: Certifier
    stopping: StoppingRule
    spending: AlphaSpending
    expected: Label | None = None  # if given, no other label's radius is pursued

    def certificate(self, finding: Finding, sampler: Sampler) -> Certificate:
        return Certificate(
            label=None if finding.winner is None else self.head.outcomes[finding.winner],
            radius=finding.radius,
            samples=finding.samples,
            rule=self.certifier.rule,
            bound=self.certifier.bound,
            sigma=sampler.sigma,
            alpha=self.stopping.alpha,
            encoder_fingerprint=sampler.encoder.fingerprint,
            head_fingerprint=self.head.fingerprint,
            threshold=self.head.threshold,
            poisoned=self.head.poisoned,
            poisoned_in_all=self.head.poisoned_in_all,
        )
