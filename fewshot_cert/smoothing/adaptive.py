"""The adaptive loop: draw, read, and stop as soon as every question about an image is settled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from fewshot_cert.bounds.budget import Plan
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import Certifier
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.margins import Draws, LinearHead
from fewshot_cert.smoothing.sampler import Sampler

_LARGEST_STEP = 2048  # embeddings held at once
_DRAWS_FOR_A_LABEL = 256  # even when no radius is in reach, a label is worth this many


@dataclass(frozen=True)
class Question:
    """One certificate to be had from an image's draws."""

    head: LinearHead
    certifier: Certifier
    goal: Goal
    plan: Plan


class _Inquiry:
    """A question, and what the draws have proved about it so far."""

    def __init__(self, question: Question, draws: Draws, sigma: float) -> None:
        self.question, self.draws, self.sigma = question, draws, sigma
        self.winner: int | None = None
        self.radius = 0.0
        self.samples = 0
        self._reads = iter(question.plan.reads)
        self.next_read: int | None = next(self._reads)  # None once settled

    def read(self) -> None:
        certifier, plan = self.question.certifier, self.question.plan
        self.samples = self.draws.count
        if self.winner is None:
            self.winner = certifier.winner(self.draws, plan)
        if self.winner is not None and plan.looks:
            # Every look has its own share of α, so the best of them may be kept.
            radius = self.sigma * certifier.radius(self.draws, self.winner, plan)
            self.radius = max(self.radius, radius)
        self.next_read = None if self._settled() else next(self._reads, None)

    def _settled(self) -> bool:
        open_radii = [radius for radius in self.question.goal.radii if radius >= self.radius]
        if not open_radii or open_radii[0] == 0:
            return self.winner is not None and not any(open_radii)
        if self.winner is None and self.samples < _DRAWS_FOR_A_LABEL:
            return False
        hoped = self.question.certifier.hoped_radius(self.draws, self.question.plan)
        return self.sigma * hoped < open_radii[0]


def answer(
    questions: Sequence[Question],
    sampler: Sampler,
    image: Tensor,
    *,
    seed: int,
    repeat: int = 0,
    advance: Callable[[float], object] = lambda share: None,
) -> list[Certificate]:
    """One certificate for each question, all from the same draws.

    Each is what it would be if asked alone. `advance` is told of progress, in shares of the image.
    """
    embeddings = sampler.noisy(image, seed=seed, repeat=repeat)
    draws = {question.head: Draws(question.head) for question in questions}
    inquiries = [_Inquiry(question, draws[question.head], sampler.sigma) for question in questions]
    surely_needed = max(question.plan.reads[0] for question in questions)
    count = 0
    while pending := [(inquiry, inquiry.next_read) for inquiry in inquiries if inquiry.next_read]:
        stop = min(count + _LARGEST_STEP, *(next_read for _, next_read in pending))
        block = embeddings(count, stop)
        for wanted in {inquiry.draws for inquiry, _ in pending}:
            wanted.extend(block)
        for inquiry, next_read in pending:
            if next_read == stop:
                inquiry.read()
        advance(max(0, min(stop, surely_needed) - count) / surely_needed)
        count = stop
    return [_certificate(inquiry, sampler) for inquiry in inquiries]


def _certificate(inquiry: _Inquiry, sampler: Sampler) -> Certificate:
    question = inquiry.question
    return Certificate(
        label=None if inquiry.winner is None else question.head.labels[inquiry.winner],
        radius=float(inquiry.radius),
        samples=inquiry.samples,
        rule=question.certifier.rule,
        bound=question.certifier.bound,
        sigma=sampler.sigma,
        alpha=question.goal.alpha,
        encoder_fingerprint=sampler.encoder.fingerprint,
        head_fingerprint=question.head.fingerprint,
    )
