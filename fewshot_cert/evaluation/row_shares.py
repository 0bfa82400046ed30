"""The share of an analysis's queries for which something holds, with its 95% interval."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
from numpy.typing import ArrayLike

from fewshot_cert.evaluation.estimates import Clusters
from fewshot_cert.evaluation.tasks import Json


def share(rows: Sequence[Json], hits: ArrayLike) -> Json:
    """With one episode, the interval is about that classifier alone."""
    episodes = [row["episode"] for row in rows]
    units = episodes if len(set(episodes)) > 1 else [row["query"] for row in rows]
    return asdict(Clusters(units, [row["image"] for row in rows]).share(np.asarray(hits)))
