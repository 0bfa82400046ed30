"""Settling many images in shared rounds of draws. As one finishes, the next takes its place."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from fewshot_cert.smoothing.adaptive import Finding, Question, settling
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.sampler import NoisyEmbeddings, Sampler

_MOST_OPEN = 32  # images; each holds its draws so far
_Key = TypeVar("_Key")


class Case(NamedTuple, Generic[_Key]):
    """An image's draws, and what is asked of them."""

    key: _Key
    questions: Sequence[Question]
    embeddings: NoisyEmbeddings


def settle(
    cases: Iterable[Case[_Key]],
    sampler: Sampler,
    advance: Callable[[float], object] = lambda share: None,
) -> Iterator[tuple[_Key, list[Finding]]]:
    """Each case's key and findings, as it finishes. They are what they would be if it were alone.

    A case is taken up only once there is room for it. `advance` is told of progress, in images.
    """
    waiting = iter(cases)
    open_cases: dict[NoisyEmbeddings, tuple[_Key, Generator[int, None, list[Finding]]]] = {}
    wanted: dict[NoisyEmbeddings, int] = {}
    while True:
        while _has_room(wanted, sampler) and (case := next(waiting, None)):
            steps = settling(case.questions, case.embeddings, sampler.sigma, advance)
            open_cases[case.embeddings], wanted[case.embeddings] = (case.key, steps), next(steps)
        if not wanted:
            return
        sampler.draw(wanted)
        for embeddings, (key, steps) in list(open_cases.items()):
            try:
                wanted[embeddings] = next(steps)
            except StopIteration as finished:
                del open_cases[embeddings], wanted[embeddings]
                yield key, finished.value


def answer(
    questions: Sequence[Question], sampler: Sampler, image: Tensor, *, seed: int
) -> list[Certificate]:
    """One certificate for each question about one image, all from the same draws."""
    ((_, found),) = settle([Case(None, questions, sampler.noisy(image, seed=seed))], sampler)
    return [q.certificate(f, sampler) for q, f in zip(questions, found, strict=True)]


def _has_room(wanted: dict[NoisyEmbeddings, int], sampler: Sampler) -> bool:
    if not wanted:
        return True
    draws = sum(embeddings.shortfall(stop) for embeddings, stop in wanted.items())
    return len(wanted) < _MOST_OPEN and draws < sampler.encoder.round_size(next(iter(wanted)).shape)
