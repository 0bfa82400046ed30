"""What happened to each query under one bound, as columns."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fewshot_cert.evaluation.estimates import Clusters
from fewshot_cert.evaluation.protocol import Record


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
