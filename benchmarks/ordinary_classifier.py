"""A small ordinary classifier on ten CIFAR-100 classes, trained under Gaussian noise."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.data.catalogue import open_dataset
from fewshot_cert.encoders.networks import Conv4

CLASSES, HELD_OUT, EPOCHS, BATCH = 10, 100, 10, 50


class TenClasses:
    """The first ten training classes of CIFAR-FS by name, with 100 images of each held out."""

    def __init__(self, data_root: Path) -> None:
        dataset = open_dataset("cifar_fs", data_root=data_root, image_size=32, channels=3)
        self.split = dataset.splits["train"]
        self.labels = sorted(self.split.classes)[:CLASSES]
        ids = np.stack([self.split.classes[label] for label in self.labels], axis=1)
        self.test, self.train = ids[:HELD_OUT].ravel(), ids[HELD_OUT:].ravel()

    def examples(self, ids: np.ndarray) -> tuple[Tensor, Tensor]:
        """The uint8 images of the start of `test` or `train`, and their classes, which cycle."""
        return self.split.pixels(ids), torch.arange(len(ids)) % CLASSES


def trained(data: TenClasses, sigma: float, folder: Path) -> nn.Module:
    """Images in [0, 1] to logits. The weights are kept in `folder`, and used again if there."""
    torch.manual_seed(0)
    features = Conv4(channels=3, image_size=32, width=CLASSES)
    model = nn.Sequential(features.blocks, nn.Flatten(), features.projection)
    path = folder / f"sigma_{sigma:g}.pt"
    if not path.exists():
        _fit(model.to(memory_format=torch.channels_last), *data.examples(data.train), sigma)
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path, weights_only=True))
    return model.eval()


def _fit(model: nn.Module, images: Tensor, classes: Tensor, sigma: float) -> None:
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = EPOCHS * len(images) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(images)).split(BATCH):
            batch = images[rows] / 255
            batch = torch.where(torch.rand(len(rows), 1, 1, 1) < 0.5, batch, batch.flip(3))
            noisy = batch + sigma * torch.randn_like(batch)
            logits = model(noisy.contiguous(memory_format=torch.channels_last))
            optimiser.zero_grad()
            functional.cross_entropy(logits, classes[rows]).backward()
            optimiser.step()
            schedule.step()
