"""Metrics over certificates. An abstention is a failure, and counts in every denominator."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from fewshot_cert.evaluation.protocol import Record


class _QueryMean(Metric):
    """The mean over queries of some value of each."""

    full_state_update = False
    total: Tensor
    queries: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.add_state("total", torch.zeros(shape, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("queries", torch.tensor(0), dist_reduce_fx="sum")

    def _add(self, values: Tensor) -> None:
        self.total += values.sum(dim=0)
        self.queries += len(values)

    def compute(self) -> Tensor:
        return self.total / self.queries


class CertifiedAccuracy(_QueryMean):
    """For each of `radii`, the share of queries labelled rightly with a radius above it."""

    higher_is_better = True

    def __init__(self, radii: Sequence[float]) -> None:
        super().__init__((len(radii),))
        self.radii = tuple(radii)

    def update(self, radius: Tensor, correct: Tensor) -> None:
        self._add(correct[:, None] & (radius[:, None] > radius.new_tensor(self.radii)))


class MeanCertifiedRadius(_QueryMean):
    """The mean radius, with 0 for a wrong label or none: the area under certified accuracy."""

    higher_is_better = True

    def update(self, radius: Tensor, correct: Tensor) -> None:
        self._add(torch.where(correct, radius, 0))


class AbstentionRate(_QueryMean):
    higher_is_better = False

    def update(self, abstained: Tensor) -> None:
        self._add(abstained)


class MeanSamples(_QueryMean):
    higher_is_better = False

    def update(self, samples: Tensor) -> None:
        self._add(samples)


def certificate_metrics(radii: Sequence[float]) -> MetricCollection:
    """All the metrics. Update them with `outcomes(records)`, as keywords."""
    return MetricCollection(
        {
            "certified_accuracy": CertifiedAccuracy(radii),
            "mean_radius": MeanCertifiedRadius(),
            "abstention_rate": AbstentionRate(),
            "samples": MeanSamples(),
        },
        compute_groups=False,
    )


def outcomes(records: Sequence[Record]) -> dict[str, Tensor]:
    return {
        "radius": torch.tensor([r.certificate.radius for r in records], dtype=torch.float64),
        "correct": torch.tensor([r.correct for r in records]),
        "abstained": torch.tensor([r.certificate.label is None for r in records]),
        "samples": torch.tensor([r.certificate.samples for r in records]),
    }
