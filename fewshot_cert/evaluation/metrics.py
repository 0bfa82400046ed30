"""Metrics over certificates. An abstention is a failure, and counts in every denominator."""

from abc import abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric

from fewshot_cert.evaluation.outcomes import Outcomes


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
