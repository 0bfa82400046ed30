"""From outcomes to the figures of each bound, with their intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fewshot_cert.evaluation.estimates import Clusters, Estimate
from fewshot_cert.evaluation.metrics import (
    AbstentionRate,
    CertifiedAccuracy,
    MeanCertifiedRadius,
    MeanSamples,
)
from fewshot_cert.evaluation.outcomes import Outcome, Outcomes, by_bound
from fewshot_cert.evaluation.protocol import Record


@dataclass(frozen=True)
class Result:
    rule: str
    bound: str
    queries: int
    radii: tuple[float, ...]
    certified_accuracy: tuple[Estimate, ...]  # at each of the radii
    mean_radius: Estimate
    abstention_rate: Estimate
    samples: Estimate

    @classmethod
    def of(cls, outcomes: Outcomes, radii: Sequence[float]) -> "Result":
        share, mean = outcomes.clusters.share, outcomes.clusters.mean
        return cls(
            outcomes.rule,
            outcomes.bound,
            len(outcomes.radius),
            tuple(radii),
            tuple(share(CertifiedAccuracy(radius).per_query(outcomes)) for radius in radii),
            mean(MeanCertifiedRadius().per_query(outcomes)),
            share(AbstentionRate().per_query(outcomes)),
            mean(MeanSamples().per_query(outcomes)),
        )


def results(records: Sequence[Record], radii: Sequence[float]) -> list[Result]:
    """One result for each bound."""
    return [Result.of(outcomes, radii) for outcomes in by_bound(map(Outcome.of, records))]


def plain_accuracy(records: Sequence[Record], *, by_class: bool = False) -> Estimate:
    """The accuracy of the same encoder and heads on the clean queries, without smoothing."""
    once = [r for r in records if r.certificate.bound == records[0].certificate.bound]
    clusters = Clusters([r.episode for r in once], [r.label if by_class else r.image for r in once])
    return clusters.share(np.array([r.plain_prediction == r.label for r in once]))


def seconds_an_image(records: Sequence[Record]) -> dict[str, dict[str, float]]:
    """For each bound, what one certificate would take with draws of its own."""
    times: dict[str, list[float]] = {}
    for record in records:
        times.setdefault(record.certificate.bound, []).append(record.seconds)
    return {b: {"mean": float(np.mean(t)), "deviation": float(np.std(t))} for b, t in times.items()}
