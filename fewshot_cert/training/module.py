"""Episodic training of an encoder under Gaussian noise."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import MeanMetric

from fewshot_cert.encoders.architectures import OWN
from fewshot_cert.encoders.checkpoint import stamp
from fewshot_cert.smoothing.heads import Head
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.training.datamodule import EpisodeBatch


@dataclass(frozen=True)
class Recipe:
    head: Head
    sigma: float
    noise_probability: float
    learning_rate: float
    temperature: float
    seed: int


class FewShotModule(LightningModule):
    """Fits a head to each episode's support set, and takes the cross-entropy of its queries.

    With the prototype head this is ProtoNet. The checkpoints record `settings`, and
    `architecture`, which describes the encoder.
    """

    def __init__(
        self,
        encoder: nn.Module,
        architecture: dict[str, Any],
        recipe: Recipe,
        settings: dict[str, Any],
    ) -> None:
        super().__init__()
        # Channels-last is faster, but a user's own code may `view` its feature maps.
        is_own = architecture["name"] == OWN
        self._layout = torch.contiguous_format if is_own else torch.channels_last
        self.encoder = encoder.train().to(memory_format=self._layout)  # type: ignore[call-overload]
        self.recipe = recipe
        self._architecture, self._settings = architecture, settings
        self.metrics = torch.nn.ModuleDict(
            {f"{stage}/{name}": MeanMetric() for stage in ("train", "val") for name in _METRICS}
        )

    def on_train_batch_start(self, batch: EpisodeBatch, batch_index: int) -> None:
        # For layers such as dropout, so that a resumed run repeats an unbroken one.
        torch.manual_seed(derived_seed(self.recipe.seed, "layers", batch.number))

    def training_step(self, batch: EpisodeBatch, batch_index: int) -> Tensor:
        return self._step("train", batch, self.add_noise(_pixels(batch), batch.number))

    def validation_step(self, batch: EpisodeBatch, batch_index: int) -> None:
        self._step("val", batch, _pixels(batch))

    def add_noise(self, images: Tensor, episode: int) -> Tensor:
        """Add fresh noise to a random share of the images, in place."""
        generator = torch.Generator(images.device)
        generator.manual_seed(derived_seed(self.recipe.seed, "training", episode))
        dice = torch.rand(len(images), generator=generator, device=images.device)
        chosen = dice < self.recipe.noise_probability
        noise = torch.randn(images[chosen].shape, generator=generator, device=images.device)
        images[chosen] += self.recipe.sigma * noise
        return images

    def query_logits(self, images: Tensor, support_classes: Tensor) -> Tensor:
        """The logits of the images that follow the support images."""
        embeddings = functional.normalize(self.encoder(images).flatten(1).float(), dim=1)
        support, query = embeddings.tensor_split([len(support_classes)])
        with torch.autocast(self.device.type, enabled=False):
            weights, biases = self.recipe.head(support, support_classes)
            # Twice the prototype head's score is minus the squared distance, up to a constant.
            return 2 * self.recipe.temperature * functional.linear(query, weights, biases)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.Adam(self.parameters(), self.recipe.learning_rate)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            return optimizer
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stamp(checkpoint, architecture=self._architecture, settings=self._settings)

    def _step(self, stage: str, batch: EpisodeBatch, images: Tensor) -> Tensor:
        classes = torch.arange(len(batch.support), device=self.device)
        targets = classes.repeat_interleave(batch.query.shape[1])
        logits = self.query_logits(
            images.contiguous(memory_format=self._layout),
            classes.repeat_interleave(batch.support.shape[1]),
        )
        loss = functional.cross_entropy(logits, targets)
        for name, value in zip(_METRICS, (loss, logits.argmax(dim=1) == targets), strict=True):
            metric = self.metrics[f"{stage}/{name}"]
            assert isinstance(metric, MeanMetric)
            metric.update(value.detach().float())
            self.log(
                f"{stage}/{name}", metric, on_step=False, on_epoch=True, prog_bar=name == "accuracy"
            )
        return loss


_METRICS = ("loss", "accuracy")


def _pixels(batch: EpisodeBatch) -> Tensor:
    return unit_pixels(torch.cat([batch.support.flatten(0, 1), batch.query.flatten(0, 1)]))
