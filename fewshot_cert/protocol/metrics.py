"""From the outcome of each query to the figures of each bound, with their intervals.

An abstention is a failure, and counts in every denominator.
"""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric

from fewshot_cert.protocol.intervals import Clusters, Estimate
from fewshot_cert.protocol.protocol import Record


class Outcome(NamedTuple):
    rule: str
    bound: str
    episode: int
    image: str
    label: str
    prediction: str | None
    radius: float
    samples: int

    @classmethod
    def of(cls, record: Record) -> "Outcome":
        found = record.certificate
        prediction = None if found.label is None else str(found.label)
        query = (record.episode, record.image, record.label)
        return cls(found.rule, found.bound, *query, prediction, found.radius, found.samples)


class Outcomes:
    def __init__(self, rows: Sequence[Outcome], *, by_class: bool = False) -> None:
        """With `by_class`, the classes are a sample too, and so the intervals cluster by them."""
        self.rule, self.bound = rows[0].rule, rows[0].bound
        self.labels = np.array([row.label for row in rows])
        images = [row.image for row in rows]
        self.images = len(set(images))
        self.queries = [(row.episode, row.image, row.label) for row in rows]
        self.clusters = Clusters([row.episode for row in rows], self.labels if by_class else images)
        self.radius = np.array([row.radius for row in rows], dtype=np.float64)
        self.correct = np.array([row.prediction == row.label for row in rows])
        self.abstained = np.array([row.prediction is None for row in rows])
        self.samples = np.array([row.samples for row in rows])


def by_bound(rows: Iterable[Outcome], *, by_class: bool = False) -> list[Outcomes]:
    grouped: dict[str, list[Outcome]] = defaultdict(list)
    for row in rows:
        grouped[row.bound].append(row)
    return [Outcomes(group, by_class=by_class) for group in grouped.values()]


class QueryMean(Metric):
    """The mean over queries of some value of each."""

    full_state_update = False
    total: Tensor
    queries: Tensor

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)  # every rank is given all the records
        self.add_state("total", torch.tensor(0, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("queries", torch.tensor(0), dist_reduce_fx="sum")

    @abstractmethod
    def per_query(self, outcomes: Outcomes) -> NDArray: ...

    def update(self, outcomes: Outcomes) -> None:
        values = self.per_query(outcomes)
        self.total += values.sum().item()
        self.queries += len(values)

    def compute(self) -> Tensor:
        return self.total / self.queries


class CertifiedAccuracy(QueryMean):
    """The share of queries that are labelled rightly with a radius above `radius`."""

    higher_is_better = True

    def __init__(self, radius: float) -> None:
        super().__init__()
        self.radius = radius

    def per_query(self, outcomes: Outcomes) -> NDArray:
        return outcomes.correct & (outcomes.radius > self.radius)


class MeanCertifiedRadius(QueryMean):
    """The mean radius, with 0 for a wrong label or none: the area under certified accuracy."""

    higher_is_better = True

    def per_query(self, outcomes: Outcomes) -> NDArray:
        return np.where(outcomes.correct, outcomes.radius, 0)


class AbstentionRate(QueryMean):
    higher_is_better = False

    def per_query(self, outcomes: Outcomes) -> NDArray:
        return outcomes.abstained


class MeanSamples(QueryMean):
    higher_is_better = False

    def per_query(self, outcomes: Outcomes) -> NDArray:
        return outcomes.samples


def certificate_metrics(radii: tuple[float, ...]) -> dict[str, QueryMean]:
    """All the metrics, by the names that they are logged under."""
    return {
        **{f"certified_accuracy@{radius:g}": CertifiedAccuracy(radius) for radius in radii},
        "mean_radius": MeanCertifiedRadius(),
        "abstention_rate": AbstentionRate(),
        "samples": MeanSamples(),
    }


def logged_metrics(stage: str, each: list[Outcomes], radii: tuple[float, ...]) -> dict[str, float]:
    """The value of every metric under every bound, as `stage`/bound/metric."""
    return {
        f"{stage}/{outcomes.bound}/{name}": metric(outcomes).item()
        for outcomes in each
        for name, metric in certificate_metrics(radii).items()
    }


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
