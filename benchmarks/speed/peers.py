"""What users would run without this package: ART, or a loop of their own."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.speed.subjects import SIGMA

ART_BATCH, LOOP_BATCH = 32, 100  # ART's default, and that of the paper's code


def art_classifier(encoder: nn.Module, head: nn.Linear, shape: torch.Size, device: str):
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    return PyTorchRandomizedSmoothing(
        nn.Sequential(encoder, head).eval(),
        nn.CrossEntropyLoss(),
        tuple(shape),
        head.out_features,
        device_type="cpu" if device == "cpu" else "gpu",
        scale=SIGMA,
        alpha=0.001,
    )


@torch.no_grad()
def eager_sampling(encoder: nn.Module, image: Tensor, draws: int, batch_size: int) -> Tensor:
    total = 0
    for _ in range(draws // batch_size):
        batch = image.repeat(batch_size, 1, 1, 1)
        total += encoder(batch + SIGMA * torch.randn_like(batch)).sum(dim=0)
    return total / draws


def eager_training_step(
    encoder: nn.Module, optimiser: torch.optim.Optimizer, episode: Tensor, shots: int
) -> None:
    """ProtoNet under noise, on uint8 images of shape (ways, shots + queries, C, H, W)."""
    images = episode.flatten(0, 1) / 255
    noisy = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.3
    embeddings = encoder(images + noisy * SIGMA * torch.randn_like(images))
    support, query = embeddings.unflatten(0, episode.shape[:2]).tensor_split([shots], dim=1)
    logits = -torch.cdist(query.flatten(0, 1), support.mean(dim=1)).square()
    targets = torch.arange(len(episode), device=images.device).repeat_interleave(query.shape[1])
    optimiser.zero_grad()
    functional.cross_entropy(logits, targets).backward()
    optimiser.step()
