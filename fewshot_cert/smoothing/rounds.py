"""Settling many images in shared rounds of draws. As one finishes, the next takes its place."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from fewshot_cert.smoothing.adaptive import Finding, Question, settling
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.sampler import NoisyEmbeddings, Sampler

_MOST_OPEN = 32  # images; each holds its draws so far
_SCORES_FOR_ONE_CORE = 2048  # classes times lanes; past it, scoring is worth all the cores
_Key = TypeVar("_Key")


class Case(NamedTuple, Generic[_Key]):
    """An image's draws, and what is asked of them."""

    key: _Key
    questions: Sequence[Question]
    embeddings: NoisyEmbeddings


class _Open(Generic[_Key]):
    def __init__(
        self, case: Case[_Key], sampler: Sampler, advance: Callable[[float], object]
    ) -> None:
        self.key, self.embeddings = case.key, case.embeddings
        self.steps = settling(case.questions, case.embeddings, sampler, advance)
        self.wanted = next(self.steps)
        self.classes = max(len(question.head.labels) for question in case.questions)

    def read(self) -> list[Finding] | None:
        """Take in the draws that it wanted. Gives the findings if they settle it."""
        try:
            self.wanted = next(self.steps)
        except StopIteration as finished:
            return finished.value
        return None


def settle(
    cases: Iterable[Case[_Key]],
    sampler: Sampler,
    advance: Callable[[float], object] = lambda share: None,
) -> Iterator[tuple[_Key, list[Finding]]]:
    """Each case's key and findings, as it finishes. They are what they would be if it were alone.

    A case is taken up only once there is room for it. `advance` is told of progress, in images.
    """
    waiting = (_Open(case, sampler, advance) for case in cases)
    open_cases: list[_Open[_Key]] = []
    while served := _next_round(open_cases, waiting, sampler):
        sampler.draw({each.embeddings: each.wanted for each in served})
        for each, findings in zip(served, _read(served, sampler), strict=True):
            if findings is not None:
                open_cases.remove(each)
                yield each.key, findings


def answer(
    questions: Sequence[Question], sampler: Sampler, image: Tensor, *, seed: int
) -> list[Certificate]:
    """One certificate for each question about one image, all from the same draws."""
    ((_, found),) = settle([Case(None, questions, sampler.noisy(image, seed=seed))], sampler)
    return [q.certificate(f, sampler) for q, f in zip(questions, found, strict=True)]


def _read(served: list[_Open[_Key]], sampler: Sampler) -> list[list[Finding] | None]:
    def read_all() -> list[list[Finding] | None]:
        return [each.read() for each in served]

    shape = served[0].embeddings.shape
    if max(each.classes for each in served) * sampler.encoder.lanes(shape) > _SCORES_FOR_ONE_CORE:
        return read_all()
    return sampler.encoder.between_batches(read_all, shape)


def _next_round(
    open_cases: list[_Open[_Key]], waiting: Iterator[_Open[_Key]], sampler: Sampler
) -> list[_Open[_Key]]:
    """The oldest cases, and then new ones, until their draws could keep the device busy.

    Earlier draws count too. So a case that holds many runs alone, and memory stays bounded.
    """
    draws = 0
    for index in range(_MOST_OPEN):
        if index == len(open_cases):
            if not (new := next(waiting, None)):
                break
            open_cases.append(new)
        draws += open_cases[index].wanted
        if draws >= sampler.encoder.round_size(open_cases[index].embeddings.shape):
            return open_cases[: index + 1]
    return open_cases.copy()
