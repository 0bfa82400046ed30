"""Encoders whose smoothed classifiers are known exactly, and trials of the certifier on them.

Each is f(x) = (cos θ(u), sin θ(u)), where u is x's distance from the query along one direction, in
units of σ, and θ is a step function. So every expectation is a finite sum of normal masses. The
truth is worked out here from the rules' definitions, without the certifier's margins.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import nn
from torch.nn import functional

from fewshot_cert.smoothing import heads
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.fitted import LinearHead
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.smoothing.sequential import Question
from fewshot_cert.smoothing.stopping import StoppingRule
from tests.toys import answer

SIGMA = 0.25


def on_circle(angles):
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def normalise_and_resize(images):
    return functional.interpolate((images - 0.45) / 0.225, size=(3, 3), mode="bilinear")


class Steps(nn.Module):
    def __init__(self, edges, angles, query, preprocess):
        super().__init__()
        self.preprocess = preprocess
        self.edges = torch.tensor(edges, dtype=torch.float64)
        self.embeddings = torch.tensor(on_circle(np.array(angles)))
        self.origin = self._project(query[None])
        gradient = torch.autograd.functional.jacobian(self._project, query[None])
        self.unit = SIGMA * gradient.norm()

    def _project(self, images):
        return self.preprocess(images.double()).flatten(1).sum(dim=1)

    def forward(self, images):
        distance = (self._project(images) - self.origin) / self.unit
        return self.embeddings[torch.bucketize(distance, self.edges)]


@dataclass(frozen=True, eq=False)
class Case:
    edges: list
    angles: list
    supports: np.ndarray  # one for each class
    head: heads.Head = heads.prototype
    preprocess: object = torch.clone
    query: torch.Tensor = field(default_factory=lambda: torch.full((1, 2, 2), 0.5))

    def encoder(self):
        return Steps(self.edges, self.angles, self.query, self.preprocess)

    def linear_head(self):
        classes = torch.arange(len(self.supports))
        return LinearHead(*self.head(torch.tensor(self.supports), classes), classes.tolist())

    def labels(self, rule, shifts):
        """The smoothed classifier's label at each distance from the query; −1 for none."""
        head = self.linear_head()
        scores = on_circle(np.array(self.angles)) @ head.weights.numpy().T + head.biases
        masses = np.diff(ndtr(np.array([-np.inf, *self.edges, np.inf]) - shifts[:, None]))
        gaps = scores[:, :, None] - scores[:, None, :]
        votes = 1.0 * (scores == scores.max(axis=1, keepdims=True))
        advantage = {
            "mean": gaps,
            "median": (gaps > 0) - 0.5,
            "vote": votes[:, :, None] - votes[:, None, :],
        }[rule]
        beats = np.tensordot(masses, advantage, 1) > 1e-14
        winners = beats.sum(axis=2) == len(head.labels) - 1
        return np.where(winners.any(axis=1), winners.argmax(axis=1), -1)


@cache
def truth(case, rule):
    """The label at the query, and the distance to the nearest point with another."""
    label, low, high = case.labels(rule, np.zeros(1))[0], 0.0, 8.0
    if label < 0:
        return None, 0.0
    for _ in range(3):
        grid = np.linspace(low, high, 2001)
        changed = (case.labels(rule, grid) != label) | (case.labels(rule, -grid) != label)
        low, high = grid[changed.argmax() - 1], grid[changed.argmax()]
    return label, SIGMA * high


OPPOSITE = on_circle(np.array([0, np.pi]))
RAMP = np.linspace(-4, 4, 80)
CASES = {
    "step": Case([0.8], [0, np.pi], OPPOSITE),
    "cliff": Case([-ndtri(1e-3)], [np.arccos(0.15), np.pi], OPPOSITE),
    "tie": Case([0.0], [0, np.pi], OPPOSITE),
    "near twins": Case([1.6], [0.3, -np.pi / 2], 0.9 * on_circle(np.array([0.01, -0.01]))),
    # At g = (0, 0) the runner-up's boundary is 0.55 away, but the third class's only 0.3.
    "unequal lengths": Case([0.0], [0, np.pi], np.array([[0.35, 0], [0.75, 0], [-0.95, 0]])),
    "many classes": Case(
        list(RAMP), list(np.linspace(-0.75, 0.95, 81)), on_circle(np.arange(8) * np.pi / 4)
    ),
    "ridge, resized": Case(
        list(RAMP),
        list(1.2 + 1.2 * np.tanh(np.linspace(-5, 3, 81))),
        on_circle(np.array([0.0, 2.4, 4.0])),
        heads.ridge,
        normalise_and_resize,
        torch.full((3, 2, 2), 0.3),
    ),
}


@dataclass
class Tally:
    true_radius: float
    trials: int = 0
    wrong: int = 0  # in label or radius
    radii: list = field(default_factory=list)  # of the labels that were named


def run_trials(case, *, trials, alpha, n=100, max_samples=400):
    """A tally for every bound and call. A trial's bounds and calls share its draws."""
    head, sampler = case.linear_head(), Sampler(case.encoder(), SIGMA)
    questions, tallies = [], {}
    for bound, certifier in CERTIFIERS.items():
        radius = truth(case, certifier.rule)[1]
        goals = {
            "predict": StoppingRule(alpha=alpha, max_samples=max_samples),
            "n": StoppingRule(alpha=alpha, n=n, max_samples=max_samples),
            # The worst radius to ask for: it keeps looking until it is wrong or gives up.
            "radius": StoppingRule(alpha=alpha, radii=(radius,), max_samples=max_samples),
        }
        for call, stopping in goals.items():
            questions.append(Question(head, certifier, stopping, certifier.spending(stopping)))
            tallies[bound, call] = Tally(radius)
    for seed in range(trials):
        certificates = answer(questions, sampler, case.query, seed=seed)
        for certificate, tally in zip(certificates, tallies.values(), strict=True):
            label, radius = truth(case, certificate.rule)
            tally.trials += 1
            if certificate.label is not None:
                tally.wrong += int(certificate.label != label or certificate.radius > radius)
                tally.radii.append(certificate.radius)
    return tallies
