"""What a smoothed classifier makes of a clean query and of an attacked one."""

import math
from dataclasses import replace

from torch import Tensor

from fewshot_cert.evaluation.tasks import Query
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.margins import Label
from fewshot_cert.smoothing.noise import derived_seed

HELD, CHANGED, ABSTAINED = "held", "changed", "abstained"


class Judge:
    """Says whether an image still gets `label`, on noise that no attack has seen.

    Each ruling names a wrong label with probability at most `alpha`.
    """

    def __init__(
        self, classifier: SmoothedClassifier, label: Label, *, alpha: float, samples: int, seed: int
    ) -> None:
        self._classifier, self._label = classifier, label
        self._alpha, self._samples, self._seed = alpha, samples, seed
        self._rulings = 0

    def rule(self, image: Tensor) -> tuple[str, Label | None]:
        """HELD, CHANGED or ABSTAINED, and the label that the image got."""
        self._rulings += 1  # so that no ruling depends on those that led to its image
        (label,) = self._classifier.predict(
            image[None],
            alpha=self._alpha,
            max_samples=self._samples,
            seed=derived_seed(self._seed, "judge", self._rulings),
        )
        return ABSTAINED if label is None else HELD if label == self._label else CHANGED, label


def certified(classifier: SmoothedClassifier, query: Query, *, alpha: float, n: int) -> Certificate:
    """The query's certificate. No two images are further apart than the cap on its radius."""
    (certificate,) = classifier.certify(query.image[None], n=n, alpha=alpha, seed=query.seed)
    return replace(certificate, radius=min(certificate.radius, diameter(query.image)))


def diameter(image: Tensor) -> float:
    """The greatest distance between two images of this shape."""
    return math.sqrt(image.numel())
