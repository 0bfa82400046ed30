"""The adaptive loop: draw, read, and stop as soon as every question about an image is settled."""

import time
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fewshot_cert.bounds.budget import Plan
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.margins import Draws, Label, LinearHead
from fewshot_cert.smoothing.sampler import WINDOW, NoisyEmbeddings, Sampler

_DRAWS_FOR_A_LABEL = 256  # even when no radius is in reach, a label is worth this many


class Finding(NamedTuple):
    winner: int | None
    radius: float
    samples: int
    seconds: float  # that its draws and its statistics would take alone


@dataclass(frozen=True)
class Question:
    """One certificate to be had from an image's draws."""

    head: LinearHead
    certifier: Certifier
    goal: Goal
    plan: Plan
    expected: Label | None = None  # if given, no other label's radius is pursued

    def certificate(self, finding: Finding, sampler: Sampler) -> Certificate:
        return Certificate(
            label=None if finding.winner is None else self.head.labels[finding.winner],
            radius=finding.radius,
            samples=finding.samples,
            rule=self.certifier.rule,
            bound=self.certifier.bound,
            sigma=sampler.sigma,
            alpha=self.goal.alpha,
            encoder_fingerprint=sampler.encoder.fingerprint,
            head_fingerprint=self.head.fingerprint,
        )


class _Inquiry:
    """A question, and what the draws have proved about it so far."""

    def __init__(self, question: Question, sampler: Sampler) -> None:
        self.question, self.sigma = question, sampler.sigma
        self._rounding = sampler.encoder.tolerance
        self.winner: int | None = None
        self.radius = 0.0
        self.samples = 0
        self.seconds = 0.0
        self._reads = iter(question.plan.reads)
        self.next_read: int | None = next(self._reads)  # None once settled

    def read(self, draws: Draws) -> None:
        began = time.perf_counter()
        certifier, plan = self.question.certifier, self.question.plan
        self.samples = draws.count
        if self.winner is None and (winner := certifier.winner(draws, plan)) is not None:
            contest = draws.contest(winner, draws.count)
            self.winner = (
                winner if contest and certifier.is_clear(contest, self._rounding) else None
            )
        if self.winner is not None and plan.looks:
            # Every look has its own share of α, so the best of them may be kept.
            radius = self.sigma * certifier.radius(draws, self.winner, plan)
            self.radius = max(self.radius, radius)
        self.next_read = None if self._settled(draws) else next(self._reads, None)
        self.seconds += time.perf_counter() - began

    def _settled(self, draws: Draws) -> bool:
        question = self.question
        open_radii = [radius for radius in question.goal.radii if radius >= self.radius]
        if self.winner is not None:
            unwanted = question.expected not in (None, question.head.labels[self.winner])
            if unwanted or not any(open_radii):
                return True
        elif self.samples < _DRAWS_FOR_A_LABEL:
            return False
        aim = min(open_radii, default=0.0) + question.goal.tolerance
        return aim > 0 and self.sigma * question.certifier.hoped_radius(draws, question.plan) < aim


def settling(
    questions: Sequence[Question],
    embeddings: NoisyEmbeddings,
    sampler: Sampler,
    advance: Callable[[float], object],
) -> Generator[int, None, list[Finding]]:
    """What the draws prove about each question: to the last bit, what they would if it were alone.

    Before it reads draws that are not made yet, it yields how many it needs. `advance` is told of
    progress, in shares of the image.
    """
    inquiries = [_Inquiry(question, sampler) for question in questions]
    alike: dict[tuple[LinearHead, tuple[int, ...]], list[_Inquiry]] = defaultdict(list)
    for inquiry in inquiries:
        alike[inquiry.question.head, inquiry.question.plan.reads].append(inquiry)
    pending = [(Draws(head), group) for (head, _), group in alike.items()]
    surely_needed = max(question.plan.reads[0] for question in questions)
    start = 0
    while pending:
        groups, pending = pending, []
        for draws, group in groups:
            if unsettled := (yield from _follow(draws, group, embeddings, start + WINDOW)):
                pending.append((draws, unsettled))
        advance(min(max(surely_needed - start, 0), WINDOW) / surely_needed)
        start += WINDOW
    return [
        Finding(
            i.winner, float(i.radius), i.samples, i.seconds + i.samples * embeddings.seconds_a_draw
        )
        for i in inquiries
    ]


def _follow(
    draws: Draws, group: list[_Inquiry], embeddings: NoisyEmbeddings, limit: int
) -> Generator[int, None, list[_Inquiry]]:
    """Take inquiries that share a head and reads as far as `limit` draws. Gives the open ones."""
    while group and draws.count < limit:
        next_read = group[0].next_read
        assert next_read is not None
        if not embeddings.reaches(stop := min(next_read, limit)):
            yield stop
        draws.extend(embeddings(draws.count, stop))
        if draws.count == next_read:
            for inquiry in group:
                inquiry.read(draws)
            group = [inquiry for inquiry in group if inquiry.next_read]
    return group
