"""How strong PGD is: against the truth on a linear encoder, and against ART's on a checkpoint.

python -m benchmarks.attacks CHECKPOINT [--data-root DIR] [--episodes 8]
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.tightness import Bench
from fewshot_cert import SmoothedClassifier
from fewshot_cert.cli.process import keep_large_blocks
from fewshot_cert.data.episodes import Episodes
from fewshot_cert.evaluation.attacks import AttackBudget, Attacker
from fewshot_cert.evaluation.predictor import MonteCarloPredictor
from fewshot_cert.evaluation.tasks import Task

WAYS, SHOTS, EFFORT = 5, 5, AttackBudget()
GRADIENTS = EFFORT.steps * (WAYS - 1 + EFFORT.restarts) + EFFORT.final_steps  # of strong PGD


def against_the_truth(rule: str, attack: str, images: int = 20) -> str:
    """With orthonormal rows and prototypes of one length, every rule's boundaries are planes."""
    torch.manual_seed(0)
    shape, sigma = (3, 32, 32), 0.25
    layer = nn.Linear(np.prod(shape), 16).requires_grad_(False)
    nn.init.orthogonal_(layer.weight)
    layer.bias.copy_(-0.5 * layer.weight.sum(dim=1))
    encoder = nn.Sequential(nn.Flatten(), layer)
    classifier = SmoothedClassifier.from_prototypes(encoder, torch.eye(16)[:WAYS], sigma, rule=rule)
    ratios = []
    for seed, image in enumerate(0.1 + 0.8 * torch.rand(images, *shape)):
        scores = encoder(image[None])[0, :WAYS]
        label = int(scores.argmax())
        rivals = torch.arange(WAYS) != label
        distances = (scores[label] - scores[rivals]) / 2**0.5
        nearest = distances.min().item()
        attacked = getattr(Attacker(classifier, image, label, seed=seed), attack)(1.05 * nearest)
        after = encoder(attacked[None])[0, :WAYS]
        covered = (1 - (after[label] - after[rivals]) / 2**0.5 / distances).max()
        ratios.append(torch.dist(attacked, image) / covered / nearest)
    return f"crosses at {np.median(ratios):.3f} times the least distance (worst {max(ratios):.3f})"


class Averaged(nn.Module):
    """The smoothed classifier as ART takes it: logits from fresh noise at every call."""

    def __init__(self, classifier: SmoothedClassifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, image: Tensor) -> Tensor:
        head, encoder = self.classifier.linear_head(), self.classifier.sampler.encoder
        noisy = image + self.classifier.sigma * torch.randn(EFFORT.draws, *image.shape[1:])
        embeddings = encoder.differentiable(noisy, unit_length=True)
        # Sharp enough that the cross-entropy heeds the closest rivals.
        scores = 20 * (embeddings @ head.weights.T + torch.from_numpy(head.biases)).float()
        if self.classifier.rule == "mean":
            return scores.mean(dim=0, keepdim=True)
        return functional.log_softmax(scores, dim=1).logsumexp(dim=0, keepdim=True)  # SmoothAdv's


def art_pgd(classifier: SmoothedClassifier, image: Tensor, label: str, radius: float) -> Tensor:
    peer = PyTorchClassifier(
        Averaged(classifier),
        nn.CrossEntropyLoss(),
        image.shape,
        WAYS,
        clip_values=(0, 1),
        device_type="cpu",
    )
    step = 2.5 * radius / GRADIENTS  # Madry et al.'s
    attack = ProjectedGradientDescent(
        peer, norm=2, eps=radius, eps_step=step, max_iter=GRADIENTS, verbose=False
    )
    target = np.eye(WAYS)[[classifier.labels.index(label)]]
    return torch.from_numpy(attack.generate(image[None].numpy(), target))[0]


def tasks(bench: Bench, rule: str, episodes: int) -> Iterator[Task]:
    series = Episodes(bench.split, ways=WAYS, shots=SHOTS, queries=1, seed=0)
    for number in range(episodes):
        episode, pixels = series[number], bench.split.pixels
        classifier = SmoothedClassifier(bench.encoder, bench.sigma, rule=rule, progress=False)
        classifier.enroll(pixels(episode.support.ravel()), np.repeat(episode.labels, SHOTS))
        yield Task(classifier, pixels(episode.query.ravel()), episode.labels, episode=number)


def against_art(bench: Bench, rule: str, episodes: int) -> str:
    """Both attacks get the same radius, gradients and draws, and the same judge."""
    torch.manual_seed(0)
    radius = 1.5 * bench.sigma
    rulings: Counter[str] = Counter()
    for task in tasks(bench, rule, episodes):
        classifier = task.classifier
        for query in task.queries(classifier.labels, "peer", 0):
            image, seed = query.image, query.seed
            (label,) = classifier.predict(image[None], max_samples=1000, seed=seed)
            if label is not None:
                ours = Attacker(classifier, image, label, seed=seed).strong_pgd(radius)
                theirs = art_pgd(classifier, image, label, radius)
                judge = MonteCarloPredictor(classifier, label, alpha=1e-3, samples=1000, seed=seed)
                rulings[f"ours {judge.rule(ours)[0]} and ART's {judge.rule(theirs)[0]}"] += 1
    return f"at radius {radius:g}, {dict(rulings)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--data-root", type=Path)
    parser.add_argument("--episodes", type=int, default=8)
    options = parser.parse_args()
    keep_large_blocks()
    for rule in ("mean", "median", "vote"):
        for attack in ("pgd", "strong_pgd"):
            print(f"linear encoder, {rule} rule: {attack} {against_the_truth(rule, attack)}")
    bench = Bench(options.checkpoint, options.data_root)
    for rule in ("mean", "median"):
        print(f"checkpoint, {rule} rule: {against_art(bench, rule, options.episodes)}", flush=True)


if __name__ == "__main__":
    main()
