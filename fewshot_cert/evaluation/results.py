"""From records to the figures of each bound."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fewshot_cert.evaluation.estimates import Estimate, mean_estimate, share_estimate
from fewshot_cert.evaluation.metrics import certificate_metrics, outcomes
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


def results(records: Sequence[Record], radii: Sequence[float]) -> list[Result]:
    """One result for each bound, from records of episodes of one size."""
    grouped: dict[tuple[str, str], dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        grouped[record.certificate.rule, record.certificate.bound][record.episode].append(record)
    return [
        _result(rule, bound, list(episodes.values()), tuple(radii))
        for (rule, bound), episodes in grouped.items()
    ]


def plain_accuracy(records: Sequence[Record]) -> Estimate:
    """The accuracy of the same encoder and heads on the clean queries, without smoothing."""
    hits: dict[int, list[bool]] = defaultdict(list)
    for record in records:
        if record.certificate.bound == records[0].certificate.bound:
            hits[record.episode].append(record.plain_prediction == record.label)
    per_query = np.array(list(hits.values()))
    return share_estimate(per_query.mean(axis=1), queries=per_query.size)


def _result(
    rule: str, bound: str, episodes: list[list[Record]], radii: tuple[float, ...]
) -> Result:
    metrics = certificate_metrics(radii)
    each = [metrics(**outcomes(records)) for records in episodes]
    values = {name: torch.stack([episode[name] for episode in each]).numpy() for name in each[0]}
    queries = sum(map(len, episodes))
    accuracies = values["certified_accuracy"].reshape(-1, len(radii))  # one radius gets squeezed
    return Result(
        rule,
        bound,
        queries,
        radii,
        tuple(share_estimate(v, queries=queries) for v in accuracies.T),
        mean_estimate(values["mean_radius"]),
        share_estimate(values["abstention_rate"], queries=queries),
        mean_estimate(values["samples"]),
    )
