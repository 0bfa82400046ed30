"""Running the sequential tests of many images on shared rounds of draws.

None of this changes a result: each test reads the draws that it would read alone, in the same
blocks. It keeps the device busy, and memory bounded.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.sampler import WINDOW, NoisyEmbeddings, Sampler
from fewshot_cert.smoothing.sequential import Finding, Question, SequentialTest

_MOST_OPEN = 32  # images; each holds its draws so far
_SCORES_FOR_ONE_CORE = 2048  # classes times threads; past it, scoring is worth all the cores
_Key = TypeVar("_Key")


class Case(NamedTuple, Generic[_Key]):
    """An image's draws, and what is asked of them."""

    key: _Key
    questions: Sequence[Question]
    embeddings: NoisyEmbeddings


def schedule(
    cases: Iterable[Case[_Key]],
    sampler: Sampler,
    advance: Callable[[float], object] = lambda share: None,
    *,
    in_order: bool = False,
) -> Iterator[tuple[_Key, list[Finding]]]:
    """Each case's key and findings, as soon as it is settled or, if asked, in order.

    A case is taken up only once there is room for it. `advance` is told of progress, in images.
    """
    refusals: list[InputError] = []

    def opened() -> Iterator[_OpenImage[_Key]]:
        try:
            yield from (_OpenImage(n, case, sampler, advance) for n, case in enumerate(cases))
        except InputError as error:  # the cases before it are settled first
            refusals.append(error)

    waiting = opened()
    settled: dict[int, tuple[_Key, list[Finding]]] = {}
    images: list[_OpenImage[_Key]] = []
    while served := _next_round(images, waiting, sampler):
        sampler.draw({image.embeddings: image.wanted for image in served})
        while ready := [group for image in served for group in image.ready()]:
            _score(ready, sampler)
            for group in ready:
                group.update()
        settled |= {each.number: (each.key, each.findings()) for each in served if not each.groups}
        images = [image for image in images if image.groups]
        oldest_open = images[0].number if images and in_order else math.inf
        for number in sorted(number for number in settled if number < oldest_open):
            yield settled.pop(number)
            sampler.encoder.require_unchanged()  # the caller has had the module meanwhile
    if refusals:
        raise refusals[0]


@dataclass
class _Group:
    """Tests that have the same head and the same reads, and so share their scores."""

    tests: list[SequentialTest]
    draws: Draws
    embeddings: NoisyEmbeddings

    @property
    def wanted(self) -> int:
        """Its next block ends at the next read, or else with the window."""
        window_end = (self.draws.count // WINDOW + 1) * WINDOW
        return min(self.tests[0].next_read or 0, window_end)

    def update(self) -> None:
        if self.draws.count == self.tests[0].next_read:
            for test in self.tests:
                test.update(self.draws)
            self.tests = [test for test in self.tests if test.next_read]


class _OpenImage(Generic[_Key]):
    def __init__(
        self, number: int, case: Case[_Key], sampler: Sampler, advance: Callable[[float], object]
    ) -> None:
        self.number, self.key, self.embeddings = number, case.key, case.embeddings
        self._advance = advance
        self._tests = [SequentialTest(question, sampler) for question in case.questions]
        alike = defaultdict(list)
        for test in self._tests:
            alike[test.question.head, test.question.spending.reads].append(test)
        self.groups = [_Group(t, Draws(head), self.embeddings) for (head, _), t in alike.items()]
        self._surely_needed, self._told = max(reads[0] for _, reads in alike), 0.0

    @property
    def wanted(self) -> int:
        """No group moves on to the next window before all have finished with this one."""
        return min(group.wanted for group in self.groups)

    def ready(self) -> list[_Group]:
        """The groups whose next block has been drawn."""
        self.groups = [group for group in self.groups if group.tests]
        read = max((group.draws.count for group in self.groups), default=self._surely_needed)
        if (share := min(read / self._surely_needed, 1)) > self._told:
            self._advance(share - self._told)
            self._told = share
        return [group for group in self.groups if self.embeddings.reaches(group.wanted)]

    def findings(self) -> list[Finding]:
        each = self.embeddings.seconds_a_draw
        return [
            Finding(t.winner, float(t.radius), t.samples, t.seconds + t.samples * each)
            for t in self._tests
        ]


def _next_round(
    images: list[_OpenImage[_Key]], waiting: Iterator[_OpenImage[_Key]], sampler: Sampler
) -> list[_OpenImage[_Key]]:
    """The oldest images, and then new ones, until their draws could keep the device busy.

    Earlier draws count too. So an image that holds many runs alone, and memory stays bounded.
    """
    draws = 0
    for index in range(_MOST_OPEN):
        if index == len(images):
            if not (new := next(waiting, None)):
                break
            images.append(new)
        draws += images[index].wanted
        if draws >= sampler.encoder.round_size(images[index].embeddings.shape):
            return images[: index + 1]
    return images.copy()


def _score(groups: list[_Group], sampler: Sampler) -> None:
    """Add each group's next block to its draws."""

    def extend() -> None:
        for group in groups:
            group.draws.extend(group.embeddings(group.draws.count, group.wanted))

    shape, classes = groups[0].embeddings.shape, max(len(g.draws.head.labels) for g in groups)
    if classes * sampler.encoder.threads(shape) > _SCORES_FOR_ONE_CORE:
        extend()
    else:
        sampler.encoder.between_batches(extend, shape)
