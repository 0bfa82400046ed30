"""The analyses of certified episodes, shared among ranks and resumed piece by piece."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

from torch import nn

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.evaluation.audit import AuditOptions, audit_rows, summarise_audit
from fewshot_cert.evaluation.randomized_risk import RiskOptions, risk_rows, summarise_risk
from fewshot_cert.evaluation.robust_accuracy import AttackOptions, attack_rows, summarise_attacks
from fewshot_cert.evaluation.tasks import Json, Task
from fewshot_cert.inference.precision import precision_name
from fewshot_cert.progress import progress_bar
from fewshot_cert.protocol.certification import Sharing
from fewshot_cert.protocol.enrolment import Enrolled, enrol
from fewshot_cert.protocol.protocol import Protocol, Record
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import LinearHead, TrimmedHead


@dataclass(frozen=True)
class Analysis:
    name: str
    rows: Callable[[Task[SmoothedClassifier]], Iterable[Json]]
    summary: Callable[[Iterable[Json]], Json]
    for_each_bound: bool = True

    @classmethod
    def of(
        cls, options: AttackOptions | AuditOptions | RiskOptions, *, alpha: float, n: int, seed: int
    ) -> "Analysis":
        if isinstance(options, AttackOptions):
            rows = partial(attack_rows, options=options, alpha=alpha, n=n, seed=seed)
            return cls("attacks", rows, partial(summarise_attacks, options=options))
        if isinstance(options, AuditOptions):
            rows = partial(audit_rows, options=options, alpha=alpha, n=n, seed=seed)
            return cls("audit", rows, partial(summarise_audit, options=options))
        rows = partial(risk_rows, options=options, n=n, seed=seed)
        summary = partial(summarise_risk, options=options, alpha=alpha)
        return cls("randomized", rows, summary, for_each_bound=False)


def analyse_episodes(
    analysis: Analysis,
    encoder: nn.Module,
    episodes: Episodes,
    protocol: Protocol,
    records: Sequence[Record],
    *,
    key: str,
    sharing: Sharing,
    progress: bool,
) -> Json:
    """The summary, on every rank. It is the certificates in `records` that are put to the test.

    `key` is a digest of all that the result depends on, under which its pieces are cached.
    """
    ranks, cache, turns = sharing.ranks, sharing.cache, count()
    bounds = [certifier.bound for certifier in protocol.certifiers]
    bounds = bounds if analysis.for_each_bound else bounds[:1]
    pieces: dict[tuple[int, str], list[Record]] = defaultdict(list)
    for record in records:
        pieces[record.episode, record.certificate.bound].append(record)
    rows: list[Json] = []
    total = len(records) * len(bounds) / len(protocol.certifiers) / ranks.count
    with progress_bar(analysis.name, total, shown=progress and ranks.is_first) as bar:

        def worked_out(enrolled: Enrolled, piece: Sequence[Record]) -> Iterator[Json]:
            for row in analysis.rows(_task(enrolled, episodes, piece)):
                yield row
                bar.update()

        for enrolled in enrol(encoder, episodes, protocol, progress=False):
            digest = enrolled.digest(episodes)
            for place in ((number, bound) for number in enrolled.heads for bound in bounds):
                if not ranks.takes(next(turns)):
                    continue
                entry = fingerprint([key, digest, analysis.name, place])
                if found := cache.get(entry):
                    bar.update(len(found))
                else:
                    cache.put(entry, found := list(worked_out(enrolled, pieces[place])))
                rows += found
    return analysis.summary(row for share in ranks.gather(rows) for row in share)


def _task(
    enrolled: Enrolled, episodes: Episodes, records: Sequence[Record]
) -> Task[SmoothedClassifier]:
    """One episode's queries, with their certificates under one bound."""
    number, sampler = records[0].episode, enrolled.sampler
    episode, head = enrolled.heads[number]
    options: dict[str, Any] = {"rule": records[0].certificate.rule, "progress": False}
    options["precision"] = precision_name(
        module := sampler.encoder.module
    )  # not its file's default
    if isinstance(head, TrimmedHead):
        classifier = SmoothedClassifier(
            module, sampler.sigma, head="trimmed", trim=head.trim, **options
        )
        classifier.support.add(head.supports, [head.labels[k] for k in head.classes.tolist()])
    else:
        assert isinstance(head, LinearHead)
        parts = head.weights, head.biases, sampler.sigma, head.labels
        classifier = SmoothedClassifier.from_linear(module, *parts, **options)
    return Task(
        classifier,
        episodes.split.pixels(episode.query.ravel()),
        [record.label for record in records],
        episode=number,
        names=[record.image for record in records],
        certificates=[record.certificate for record in records],
    )
