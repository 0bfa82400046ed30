"""Certifying the queries of a series of episodes, with one pass over each image's draws."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from fewshot_cert import __version__
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.progress import progress_bar
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.protocol.enrolment import Enrolled, Heads, Questionnaire, enrol, fit_heads
from fewshot_cert.protocol.protocol import Protocol, Record
from fewshot_cert.protocol.ranks import ALONE, Ranks
from fewshot_cert.smoothing.scheduler import Case, schedule
from fewshot_cert.smoothing.sequential import Finding

_Placed = tuple[tuple[int, int], Record]  # with its episode and its position there


@dataclass(frozen=True)
class Sharing:
    """How the work is spread over processes and jobs. None of it changes a result.

    `companions` are what other jobs will ask of the same encoder, split, σ and seed. Their
    questions are answered from the same draws, and left in the cache for them.
    """

    ranks: Ranks = ALONE
    cache: ResultCache = field(default_factory=ResultCache)
    companions: Sequence[tuple[Episodes, Protocol]] = ()


def certify_episodes(
    encoder: nn.Module,
    episodes: Episodes,
    protocol: Protocol,
    *,
    progress: bool = True,
    sharing: Sharing | None = None,
) -> list[Record]:
    """A record for each episode, query and bound, in that order, on every rank."""
    sharing = sharing or Sharing()
    ranks, turns = sharing.ranks, count()
    progress = progress and ranks.is_first
    found: list[_Placed] = []
    queries = protocol.episodes * episodes.ways * episodes.queries / ranks.count
    with progress_bar(f"certifying {episodes.split.name} queries", queries, shown=progress) as bar:
        for enrolled in enrol(encoder, episodes, protocol, progress=progress):
            work = _Pass(enrolled, episodes, protocol, sharing, bar.update)
            found += work.records([image for image in work.own.slots if ranks.takes(next(turns))])
    placed = dict(pair for share in ranks.gather(found) for pair in share)
    return [placed[place] for place in sorted(placed)]


class _Query(NamedTuple):
    image: int
    pixels: Tensor
    clean: Tensor  # its embedding
    draws_key: str
    key: str  # of this job's answers


class _Claimed(NamedTuple):
    query: _Query
    wanted: dict[str, int]  # how many questions each job has, by the key of its answers
    claim: ExitStack


class _Pass:
    """One encoder's pass over its query images."""

    def __init__(
        self,
        enrolled: Enrolled,
        episodes: Episodes,
        protocol: Protocol,
        sharing: Sharing,
        advance: Callable[[float], object],
    ) -> None:
        self._sampler, self._heads = enrolled.sampler, enrolled.heads
        self._episodes, self._protocol = episodes, protocol
        self._sharing, self._advance = sharing, advance
        self._digest = enrolled.digest(episodes)
        self.own = Questionnaire(enrolled.heads, protocol)
        self._records: list[_Placed] = []

    def records(self, images: list[int]) -> list[_Placed]:
        """Jobs that run at once split the images: each first skips those that another has."""
        for image in self._answer(images, wait=False):
            self._answer([image], wait=True)  # alone, or two jobs could wait for each other
        return self._records

    def _answer(self, images: list[int], *, wait: bool) -> list[int]:
        """Record the images, but for those that it would have to wait for. Gives these."""
        cache, skipped = self._sharing.cache, []

        def cases(claims: ExitStack) -> Iterator[Case[_Claimed]]:
            for query in map(self._query, images):
                claim = claims.enter_context(ExitStack())
                findings = cache.get(query.key)
                ours = not findings and claim.enter_context(cache.claim(query.draws_key, wait=wait))
                if ours and not (findings := cache.get(query.key)):
                    yield self._case(query, claim)
                    continue
                claim.close()
                if findings:
                    self._record(query, findings, sampled=False)
                else:
                    skipped.append(query.image)

        with ExitStack() as claims:
            for (query, wanted, claim), found in schedule(
                cases(claims), self._sampler, self._advance
            ):
                findings = iter(found)
                answers = {key: list(islice(findings, size)) for key, size in wanted.items()}
                for key, value in answers.items():
                    cache.put(key, value)
                claim.close()
                self._record(query, answers[query.key], sampled=True)
        return skipped

    def _query(self, image: int) -> _Query:
        pixels = self._episodes.split.pixels(np.array([image]))
        clean = self._sampler.clean(pixels)[0].cpu()
        draws_key = fingerprint([__version__, self._digest, clean, pixels, self._protocol.seed])
        return _Query(image, pixels[0], clean, draws_key, self.own.key(image, draws_key))

    def _case(self, query: _Query, claim: ExitStack) -> Case[_Claimed]:
        """All that any job still wants to know about the image."""
        image, cache = query.image, self._sharing.cache
        wanted = {query.key: self.own.questions(image)}
        for other in self._companions:
            if image in other.slots and not cache.get(key := other.key(image, query.draws_key)):
                wanted[key] = other.questions(image)
        return Case(
            _Claimed(query, {key: len(asked) for key, asked in wanted.items()}, claim),
            [question for asked in wanted.values() for question in asked],
            self._sampler.noisy(query.pixels, seed=self._protocol.seed),
        )

    def _record(self, query: _Query, findings: list[Finding], *, sampled: bool) -> None:
        slots, name = self.own.slots[query.image], self._episodes.split.image_name(query.image)
        self._advance(len(slots) / len(self._protocol.certifiers) - sampled)  # sampling told of one
        for slot, finding in zip(slots, map(Finding._make, findings), strict=True):
            record = Record(
                slot.episode,
                name,
                slot.label,
                slot.question.certificate(finding, self._sampler),
                slot.question.head.best_label(query.clean),
                finding.seconds,
                self._sampler.encoder.engine,
            )
            self._records.append(((slot.episode, slot.position), record))

    @cached_property
    def _companions(self) -> list[Questionnaire]:
        return [Questionnaire(heads, protocol) for heads, protocol in self._companion_heads()]

    def _companion_heads(self) -> Iterator[tuple[Heads, Protocol]]:
        def fitting(episodes: Episodes, protocol: Protocol) -> tuple[object, ...]:
            return (
                episodes.shots,
                protocol.head,
                protocol.support_draws,
                protocol.episodes,
                protocol.trimming,
            )

        known = {fitting(self._episodes, self._protocol): self._heads}
        for episodes, protocol in self._sharing.companions:
            key = fitting(episodes, protocol)
            if key not in known and not protocol.adaptation:  # other supports, other draws
                with suppress(InputError):  # that job will say so itself
                    known[key] = fit_heads(self._sampler, episodes, protocol, progress=False)
            if key in known:
                yield known[key], protocol
