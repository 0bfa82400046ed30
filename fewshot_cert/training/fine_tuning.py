"""Fine-tuning without labels: a noisy image should embed where the clean one first did."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.splits import Split
from fewshot_cert.training.datamodule import EpisodeBatch
from fewshot_cert.training.module import FewShotModule


def unlabelled_batches(split: Split, *, batch_size: int, seed: int) -> Episodes:
    """Random batches of the split's images, as episodes of one class that holds them all."""
    images = np.sort(np.concatenate(list(split.classes.values())))
    pooled = Split(split.name, split.store, {"any": images})
    return Episodes(pooled, ways=1, shots=0, queries=min(batch_size, len(images)), seed=seed)


class FineTuningModule(FewShotModule):
    """Pulls the embedding of each image, noisy or not, towards a frozen copy's of the clean one.

    The images that get no noise matter too, since support images are embedded clean.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # In a tuple, so that it is neither trained nor saved.
        self._frozen = (copy.deepcopy(self.encoder).eval().requires_grad_(False),)

    def on_fit_start(self) -> None:
        self._frozen[0].to(self.device)

    def training_step(self, batch: EpisodeBatch, batch_index: int) -> Tensor:
        images = self._augmented(batch)
        with torch.no_grad():
            targets = self._frozen[0](images.clone()).flatten(1).float()
        embeddings = self.encoder(self.add_noise(images, batch.number)).flatten(1).float()
        loss = 1 - functional.cosine_similarity(embeddings, targets).mean()
        self.log("train/loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=1)
        return loss
