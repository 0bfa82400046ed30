"""The share of an analysis's queries for which something holds, with its 95% interval."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from fewshot_cert.evaluation.estimates import share_estimate
from fewshot_cert.evaluation.tasks import Json


def share(rows: Sequence[Json], hits: Sequence[bool]) -> Json:
    episodes = defaultdict(list)
    for row, hit in zip(rows, hits, strict=True):
        episodes[row["episode"]].append(hit)
    per_episode = np.array([np.mean(each) for each in episodes.values()])
    estimate = asdict(share_estimate(per_episode, queries=len(rows)))
    return estimate | {"value": float(np.mean(hits))}
