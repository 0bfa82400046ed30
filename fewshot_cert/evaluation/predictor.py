"""What a smoothed classifier makes of a clean query and of an attacked one."""

from dataclasses import replace

from torch import Tensor

from fewshot_cert.evaluation.pgd import diameter
from fewshot_cert.evaluation.recount import falls_short
from fewshot_cert.evaluation.tasks import Query
from fewshot_cert.smoothing.certificate import Certificate
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import Answer, FittedHead
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.smoothing.sampler import NoisyEmbeddings
from fewshot_cert.smoothing.sequential import Question, SequentialTest
from fewshot_cert.smoothing.stopping import StoppingRule

HELD, CHANGED, ABSTAINED = "held", "changed", "abstained"


class MonteCarloPredictor:
    """Says whether an image still gets `label`, on noise that no attack has seen.

    Each ruling names a wrong label with probability at most `alpha`.
    """

    def __init__(
        self,
        classifier: SmoothedClassifier,
        label: Answer,
        *,
        alpha: float,
        samples: int,
        seed: int,
        head: FittedHead | None = None,
    ) -> None:
        # The rule's best test, whatever the bound: `paper` would abstain, and so break nothing.
        certifier, stopping = (
            certifier_for(rule=classifier.rule),
            StoppingRule(alpha=alpha, max_samples=samples),
        )
        self._question = Question(
            head or classifier.fitted_head(), certifier, stopping, certifier.spending(stopping)
        )
        self._sampler, self._label, self._seed = classifier.sampler, label, seed
        self._rulings = 0

    def rule(self, image: Tensor) -> tuple[str, Answer | None]:
        """HELD, CHANGED or ABSTAINED, and the label that the image got."""
        found = SequentialTest(self._question, self._sampler).run(self._fresh(image))
        label = None if found.winner is None else self._question.head.outcomes[found.winner]
        return ABSTAINED if label is None else HELD if label == self._label else CHANGED, label

    def refutes(self, image: Tensor, radius: float) -> bool:
        """Whether a recount shows that the label's margins at this image can't prove the radius."""
        head, certifier, stopping, spending, _ = self._question
        draws = Draws(head)
        draws.extend(self._fresh(image)(0, spending.max_samples))
        winner, in_sigmas = head.outcomes.index(self._label), radius / self._sampler.sigma
        return falls_short(draws, winner, certifier.rule, in_sigmas, stopping.alpha)

    def _fresh(self, image: Tensor) -> NoisyEmbeddings:
        self._rulings += 1  # so that no ruling depends on those that led to its image
        return self._sampler.noisy(image, seed=derived_seed(self._seed, "judge", self._rulings))


def certified(classifier: SmoothedClassifier, query: Query, *, alpha: float, n: int) -> Certificate:
    """The query's certificate or else a new one, with a finite radius."""
    certificate = query.certificate
    if certificate is None:
        (certificate,) = classifier.certify(query.image[None], n=n, alpha=alpha, seed=query.seed)
    return replace(certificate, radius=min(certificate.radius, diameter(query.image)))
