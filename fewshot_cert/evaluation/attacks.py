"""Attacks on one image. None of them judges its own result.

The loss for each rule is a smooth stand-in for how far each rival is ahead, which is positive once
it wins. It maps margins (images, draws, rivals) to losses (images, rivals).
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field
from torch import Tensor
from torch.nn import functional

from fewshot_cert.defaults import configured
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.pgd import diameter, gradient, l2_pgd, moved
from fewshot_cert.smoothing.classifier import SmoothedClassifier
from fewshot_cert.smoothing.fitted import Answer, FittedHead, LinearHead
from fewshot_cert.smoothing.images import checked_images, unit_pixels
from fewshot_cert.smoothing.noise import derived_seed, seed_or_entropy
from fewshot_cert.smoothing.randomized import RandomizedClassifier
from fewshot_cert.validation import (
    Count,
    Natural,
    NotNegative,
    Options,
    Positive,
    Whole,
    checked,
    listed,
)

AttackRadii = Annotated[
    list[Positive],
    BeforeValidator(listed),
    Field(min_length=1),
    AfterValidator(lambda r: sorted({*r})),
]
_EFFORT = configured("analysis/attacks")["effort"]
_PAPER_STEPS = 20
_CHOOSING_FACTOR = 4  # pairs of draws that choose among the runs, for each draw of a step
RuleLoss = Callable[[Tensor], Tensor]

# Votes are softened over this share of the margins' spread, so that no model's scale matters.
_SOFTNESS = 0.5


class AttackBudget(Options):
    """What an attack may spend. `conf/analysis/attacks.yaml` explains each setting."""

    draws: Annotated[Whole, Field(ge=2)] = _EFFORT["draws"]
    steps: Count = _EFFORT["steps"]
    final_steps: Natural = _EFFORT["final_steps"]
    restarts: Natural = _EFFORT["restarts"]
    rivals: Count | None = _EFFORT["rivals"]


class Attacker:
    """Tries to turn a classifier away from `label` at one image (C, H, W).

    Each attack takes an ℓ2 radius and gives a float image in [0, 1] at most that far away. The
    noise that it averages over is its own, even if a judge is given the same seed.

    Args:
        head: what to attack in place of the classifier's own head.
        effort: how many draws and steps the attacks may spend.
        seed: makes the attacks repeatable.

    Example:
        >>> attacked = Attacker(classifier, images[0], "otter").strong_pgd(0.5)
        >>> float((attacked - images[0] / 255).norm()) < 0.501
        True
    """

    def __init__(
        self,
        classifier: SmoothedClassifier | RandomizedClassifier,
        image: Tensor | np.ndarray,
        label: Answer,
        *,
        head: FittedHead | None = None,
        effort: AttackBudget | None = None,
        seed: int | None = None,
    ) -> None:
        self._sampler, self._effort = classifier.sampler, effort or AttackBudget()
        encoder = self._sampler.encoder
        if getattr(image, "ndim", None) != 3:
            raise InputError("an attack takes one image of shape (C, H, W): pass images[i]")
        self._image = unit_pixels(checked_images(image[None], classifier.image_shape))
        self._image = self._image.to(encoder.device)
        if isinstance(classifier, SmoothedClassifier):
            self._rule_loss = RULE_LOSSES[classifier.rule]
            self._ranking_loss = RANKING_LOSSES[classifier.rule]
            encoder.prepare(self._image[0], classifier.sigma)
            head, reads_logits = head or classifier.fitted_head(), False
        else:
            self._rule_loss = self._ranking_loss = draw_loss
            head, reads_logits = classifier.head_for(self._image[0]), classifier.reads_logits
        # Logits are read as they are: scaled to unit length, (z, −z) would have no gradient.
        self._embed = partial(encoder.differentiable, unit_length=not reads_logits)
        if label not in head.outcomes:
            raise InputError(f"there is no class {label!r} to attack: choose from {head.outcomes}")
        self._leads = _leads_of(head, head.outcomes.index(label))
        self._generator = torch.Generator(encoder.device)
        self._generator.manual_seed(derived_seed(seed_or_entropy(seed), "attack"))

    def random(self, radius: float) -> Tensor:
        """A step in a uniformly random direction."""
        return moved(self._image, self._noise(1), self._checked(radius))[0]

    def fgsm(self, radius: float) -> Tensor:
        """One step along the sign of the gradient, which gets the draws of all of `pgd`'s steps."""
        radius = self._checked(radius)
        slope = sum(gradient(self._loss, self._image) for _ in range(_PAPER_STEPS))
        return moved(self._image, torch.as_tensor(slope).sign(), radius)[0]

    def pgd(self, radius: float) -> Tensor:
        """The paper's PGD: 20 steps of a twentieth of the radius."""
        radius = self._checked(radius)
        return l2_pgd(self._loss, self._image, radius, [radius / _PAPER_STEPS] * _PAPER_STEPS)[0]

    def strong_pgd(self, radius: float) -> Tensor:
        """A short run against each rival and from random starts, then more steps for the best."""
        radius, effort, image = self._checked(radius), self._effort, self._image
        # The first step reaches the sphere. Shorter ones then average the gradients' noise away.
        steps = [2 * radius / (step + 1) for step in range(effort.steps + effort.final_steps)]
        early, late = steps[: effort.steps], steps[effort.steps :]
        leads = self._ranking_loss(self._margins(image, self._mirrored(effort.draws)))
        closest = leads.argsort(descending=True)[0]
        runs = [
            l2_pgd(partial(self._loss, rival=rival), image, radius, early)
            for rival in closest[: effort.rivals].tolist()
        ]
        runs += [
            l2_pgd(self._loss, image, radius, early, start=self.random(radius)[None])
            for _ in range(effort.restarts)
        ]
        best, rival = self._best(runs) if len(runs) > 1 else (runs[0], int(closest[0]))
        return l2_pgd(partial(self._loss, rival=rival), image, radius, late, start=best)[0]

    def _checked(self, radius: float) -> float:
        return min(checked("radius", radius, NotNegative), diameter(self._image))

    def _best(self, runs: list[Tensor]) -> tuple[Tensor, int]:
        """The image and rival with the highest loss, all on the same noise."""
        noise = self._mirrored(_CHOOSING_FACTOR * self._effort.draws)
        losses = torch.cat([self._ranking_loss(self._margins(run, noise)) for run in runs])
        run, rival = divmod(int(losses.argmax()), losses.shape[1])
        return runs[run], rival

    def _loss(self, image: Tensor, rival: int | None = None) -> Tensor:
        """Against one rival, or whichever is furthest ahead, on fresh noise."""
        losses = self._rule_loss(self._margins(image, self._noise(self._effort.draws)))
        return losses.amax(dim=1) if rival is None else losses[:, rival]

    def _margins(self, image: Tensor, noise: Tensor) -> Tensor:
        encoder = self._sampler.encoder
        batches = (image + self._sampler.sigma * noise).split(encoder.batch_size(image.shape[1:]))
        embeddings = torch.cat([self._embed(batch) for batch in batches]).cpu().double()
        return self._leads(embeddings)[None]

    def _mirrored(self, pairs: int) -> Tensor:
        """ε and −ε cancel to first order, so that rivals which are almost level rank rightly."""
        noise = self._noise(pairs)
        return torch.cat([noise, -noise])

    def _noise(self, draws: int) -> Tensor:
        return self._image.new_empty(draws, *self._image.shape[1:]).normal_(
            generator=self._generator
        )


def _leads_of(head: FittedHead, index: int) -> Callable[[Tensor], Tensor]:
    """From embeddings (N, D) to an outcome's margins less their thresholds (N, rivals)."""
    if isinstance(head, LinearHead) and head.threshold is None:
        own = torch.arange(len(head.labels)) == index
        weights, biases = head.weights.cpu(), torch.from_numpy(head.biases)
        distances = (weights[own] - weights[~own]).norm(dim=1).clamp(min=1e-12)
        normals = (weights[own] - weights[~own]) / distances[:, None]
        return lambda embeddings: embeddings @ normals.T + (biases[own] - biases[~own]) / distances
    if not (rivals := head.rivals(index)):
        raise InputError(f"{head.outcomes[index]!r} can never win, so there is nothing to attack")
    scales, thresholds = torch.from_numpy(rivals.distances), torch.from_numpy(rivals.thresholds)
    return lambda embeddings: (
        rivals.gaps(head.scores(embeddings), slice(None)).T / scales - thresholds
    )


def mean_loss(margins: Tensor) -> Tensor:
    return -margins.mean(dim=1)


def median_loss(margins: Tensor) -> Tensor:
    """The log odds that the rival beats the class on a draw."""
    soft = margins / _softness(margins)
    lost, won = (functional.logsigmoid(sign * soft).logsumexp(dim=1) for sign in (-1, 1))
    return lost - won


def vote_loss(margins: Tensor) -> Tensor:
    """The log of the rival's share of the votes over the class's."""
    scores = functional.pad(-margins / _softness(margins).mean(dim=2, keepdim=True), (1, 0))
    shares = scores.log_softmax(dim=2).logsumexp(dim=1)
    return shares[:, 1:] - shares[:, :1]


def draw_loss(margins: Tensor) -> Tensor:
    """For the randomized classifier, which errs whichever rival wins: one loss for them all."""
    return median_loss(margins.amin(dim=2, keepdim=True))


RULE_LOSSES: dict[str, RuleLoss] = {"mean": mean_loss, "median": median_loss, "vote": vote_loss}
# Shares of a vote among many are too noisy to rank close rivals by.
RANKING_LOSSES = RULE_LOSSES | {"vote": median_loss}


def _softness(margins: Tensor) -> Tensor:
    spread = torch.std(margins.detach(), dim=1, keepdim=True, correction=0)
    return (_SOFTNESS * spread).clamp(min=1e-9)
