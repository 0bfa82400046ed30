"""Certifying the queries of a series of episodes, with one pass over each image's draws."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice

import numpy as np
from torch import nn

from fewshot_cert import __version__
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.enrolment import Enrolled, Heads, enrol, fit_heads
from fewshot_cert.evaluation.journal import Journal
from fewshot_cert.evaluation.protocol import Protocol, Record
from fewshot_cert.evaluation.questionnaire import Questionnaire
from fewshot_cert.evaluation.ranks import ALONE, Ranks
from fewshot_cert.progress import progress_bar
from fewshot_cert.smoothing.adaptive import Finding, settle


@dataclass(frozen=True)
class Sharing:
    """How the work is spread over processes and jobs. None of it changes a result.

    `companions` are what other jobs will ask of the same encoder, split, σ and seed. Their
    questions are answered from the same draws, and left in the journal for them.
    """

    ranks: Ranks = ALONE
    journal: Journal = field(default_factory=Journal)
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
    found: list[tuple[tuple[int, int], Record]] = []
    queries = protocol.episodes * episodes.ways * episodes.queries / ranks.count
    with progress_bar(f"certifying {episodes.split.name} queries", queries, shown=progress) as bar:
        for enrolled in enrol(encoder, episodes, protocol, progress=progress):
            work = _Pass(enrolled, episodes, protocol, sharing, bar.update)
            images = [image for image in work.own.slots if ranks.takes(next(turns))]
            # Jobs that run at once split the images: each skips those that another is sampling.
            for wait in (False, True):
                answered = {image: work.records(image, wait=wait) for image in images}
                found += (pair for pairs in answered.values() for pair in pairs)
                images = [image for image in images if not answered[image]]
    placed = dict(pair for share in ranks.gather(found) for pair in share)
    return [placed[place] for place in sorted(placed)]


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

    def records(self, image: int, *, wait: bool) -> list[tuple[tuple[int, int], Record]]:
        """The image's records with their places, or none if it would have to wait for them."""
        sampler, journal, split = self._sampler, self._sharing.journal, self._episodes.split
        pixels = split.pixels(np.array([image]))
        clean = sampler.clean(pixels)[0]
        draws_key = fingerprint([__version__, self._digest, clean, pixels, self._protocol.seed])
        key, slots = self.own.key(image, draws_key), self.own.slots[image]
        queries = len(slots) / len(self._protocol.certifiers)
        if not (findings := journal.get(key)):
            with journal.claim(draws_key, wait=wait) as claimed:
                if not claimed:
                    return []
                if not (findings := journal.get(key)):
                    findings = self._sample(image, draws_key)[key]
                    queries -= 1
        self._advance(queries)
        name = split.image_name(image)
        return [
            (
                (slot.episode, slot.position),
                Record(
                    slot.episode,
                    name,
                    slot.label,
                    slot.question.certificate(finding, sampler),
                    slot.question.head.best_label(clean),
                    finding.seconds,
                ),
            )
            for slot, finding in zip(slots, map(Finding._make, findings), strict=True)
        ]

    def _sample(self, image: int, draws_key: str) -> dict[str, list[Finding]]:
        """Answer, and journal, all that any job still wants to know about the image."""
        journal = self._sharing.journal
        wanted = {self.own.key(image, draws_key): self.own.questions(image)}
        for other in self._companions:
            if image in other.slots and not journal.get(key := other.key(image, draws_key)):
                wanted[key] = other.questions(image)
        pixels = self._episodes.split.pixels(np.array([image]))[0]
        embeddings = self._sampler.noisy(pixels, seed=self._protocol.seed)
        questions = [question for asked in wanted.values() for question in asked]
        findings = iter(settle(questions, embeddings, self._sampler.sigma, self._advance))
        answers = {key: list(islice(findings, len(asked))) for key, asked in wanted.items()}
        for key, value in answers.items():
            journal.put(key, value)
        return answers

    @cached_property
    def _companions(self) -> list[Questionnaire]:
        return [Questionnaire(heads, protocol) for heads, protocol in self._companion_heads()]

    def _companion_heads(self) -> Iterator[tuple[Heads, Protocol]]:
        def fitting(episodes: Episodes, protocol: Protocol) -> tuple[object, ...]:
            return episodes.shots, protocol.head, protocol.episodes

        known = {fitting(self._episodes, self._protocol): self._heads}
        for episodes, protocol in self._sharing.companions:
            key = fitting(episodes, protocol)
            if key not in known and not protocol.adaptation:  # other supports, other draws
                with suppress(InputError):  # that job will say so itself
                    known[key] = fit_heads(self._sampler, episodes, protocol, progress=False)
            if key in known:
                yield known[key], protocol
