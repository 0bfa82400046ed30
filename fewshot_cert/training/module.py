"""Training an encoder under Gaussian noise."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import ChainedScheduler, CosineAnnealingLR, LinearLR, LRScheduler
from torchmetrics import MeanMetric

from fewshot_cert.encoders.architectures import OWN, describe
from fewshot_cert.encoders.checkpoint import stamp
from fewshot_cert.evaluation.pgd import l2_pgd
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import derived_seed
from fewshot_cert.training.augmentation import TURNS, cropped, flipped, jittered, turned, zoomed
from fewshot_cert.training.convolutions import WinogradConvolutions
from fewshot_cert.training.datamodule import EpisodeBatch
from fewshot_cert.training.losses import (
    consistency,
    misalignment,
    radius_hinge,
    smoothed_cross_entropy,
)
from fewshot_cert.training.muon import Muon
from fewshot_cert.training.recipe import Recipe

_METRICS = ("loss", "accuracy")
_MUON_DECAY = 0.05  # its steps have a fixed length, so without decay the weights only grow


class Scores(NamedTuple):
    """A loss gets the logits and the embeddings with the noisy copies as a first dimension."""

    logits: Tensor  # (queries, classes)
    weights: Tensor  # of the linear layer that gave them
    embeddings: Tensor  # (queries, width), of unit length


class FewShotModule(LightningModule):
    """Fits a head to each episode's support set, and takes the cross-entropy of its queries.

    With the prototype head this is ProtoNet. A batch with no support set is scored against
    `class_weights`, a learned row for each training class.

    Args:
        encoder: any module from images in [0, 1] to vectors. It is trained in place.
        recipe: the head, the noise, the losses and the optimiser.
        architecture, settings: what its checkpoints record, for `load_encoder`.

    Example:
        >>> module = FewShotModule(load_encoder("cifar_fs"), Recipe(learning_rate=1e-4))
        >>> trainer.fit(module, EpisodeDataModule(episodes, episodes, train_episodes=2))
        >>> trainer.global_step
        2
    """

    def __init__(
        self,
        encoder: nn.Module,
        recipe: Recipe | None = None,
        *,
        architecture: dict[str, Any] | None = None,
        settings: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        architecture, self.recipe = architecture or describe(encoder), recipe or Recipe()
        self.max_steps = math.inf  # of the schedule, where a callback will stop the Trainer
        # Channels-last is faster, but a user's own code may `view` its feature maps.
        is_own = architecture["name"] == OWN
        self._layout = torch.contiguous_format if is_own else torch.channels_last
        self.encoder = encoder.train().to(memory_format=self._layout)  # type: ignore[call-overload]
        self.class_weights: nn.Parameter | None = None
        self._architecture, self._settings = architecture, settings or {}
        self.metrics = torch.nn.ModuleDict(
            {f"{stage}/{name}": MeanMetric() for stage in ("train", "val") for name in _METRICS}
        )

    def add_classifier(self, classes: int, image: Tensor) -> None:
        """Get ready for pre-training on this many classes of uint8 images like this one."""
        with torch.no_grad():
            width = self.encoder.eval()(unit_pixels(image[None])).numel()
        self.encoder.train()
        generator = torch.Generator().manual_seed(derived_seed(self.recipe.seed, "classifier"))
        classes *= TURNS if self.recipe.turns else 1
        self.class_weights = nn.Parameter(
            torch.randn(classes, width, generator=generator) / math.sqrt(width)
        )

    def training_step(self, batch: EpisodeBatch, batch_index: int) -> Tensor:
        # Layers such as dropout get a seed, so that a resumed run repeats an unbroken one.
        seed, on_gpu = derived_seed(self.recipe.seed, "layers", batch.number), self.on_gpu
        with torch.random.fork_rng([self.device] if on_gpu else []):
            torch.default_generator.manual_seed(seed)
            if on_gpu:
                torch.cuda.manual_seed(seed)
            return self.loss(batch)

    def loss(self, batch: EpisodeBatch) -> Tensor:
        recipe = self.recipe
        support, query = self._augmented(batch).tensor_split([len(batch.support_classes)])
        if recipe.turns and not len(support):  # a turned image is of a class of its own
            query, turns = turned(query, recipe.turns, self._generator("turns", batch.number))
            batch = batch._replace(targets=TURNS * batch.targets + turns)
        if recipe.adversarial_radius and not self._is_early:
            query = self._attacked(support, query, batch)
        logits, weights, embeddings = self._on_noisy_copies(support, query, batch)
        loss = self._cross_entropy("train", logits, batch.targets)
        if recipe.loss:
            loss = recipe.loss(Scores(logits, weights, embeddings), batch.targets)
            self.log("train/own_loss", loss, on_step=False, on_epoch=True, batch_size=1)
        if recipe.consistency and not self._is_early:
            loss = loss + recipe.consistency * consistency(logits)
        if recipe.alignment and not self._is_early:
            loss = loss + recipe.alignment * misalignment(embeddings)
        if recipe.hinge and not self._is_early:
            loss = loss + recipe.hinge * radius_hinge(logits, weights, batch.targets)
        if self.class_weights is not None:
            loss = loss + 0 * self.class_weights.sum()  # DDP wants every parameter in every step
        return loss

    def validation_step(self, batch: EpisodeBatch, batch_index: int) -> None:
        logits = self.scores(self._laid_out(_pixels(batch)), batch.support_classes).logits
        self._cross_entropy("val", logits[None], batch.targets)

    def add_noise(self, images: Tensor, episode: int) -> Tensor:
        """Add noise to a random share of the images, in place. Each episode has its own."""
        generator = self._generator("training", episode)
        dice = torch.rand(len(images), generator=generator, device=images.device)
        chosen = dice < self.recipe.noise_probability
        noise = torch.randn(images[chosen].shape, generator=generator, device=images.device)
        images[chosen] += self.recipe.sigma * noise
        return images

    def scores(self, images: Tensor, support_classes: Tensor) -> Scores:
        """Of the images that follow the support images."""
        fast = images.is_cpu and self._layout == torch.channels_last
        with WinogradConvolutions() if fast else nullcontext():
            embeddings = functional.normalize(self.encoder(images).flatten(1).float(), dim=1)
        support, query = embeddings.tensor_split([len(support_classes)])
        with torch.autocast(self.device.type, enabled=False):
            if not len(support):
                assert self.class_weights is not None
                directions = functional.normalize(self.class_weights.float(), dim=1)
                weights = self.recipe.pretrain_scale * directions
                return Scores(functional.linear(query, weights), weights, query)
            weights, biases = self.recipe.head(support, support_classes)
            # Twice the prototype head's score is minus the squared distance, up to a constant.
            scale = 2 * self.recipe.temperature
            return Scores(scale * functional.linear(query, weights, biases), scale * weights, query)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        kind, decay = (Muon, _MUON_DECAY) if self.recipe.muon else (torch.optim.AdamW, 0.0)
        optimizer = kind(self.parameters(), self.recipe.learning_rate, weight_decay=decay)
        if isinstance(optimizer, Muon) and self.trainer.precision == "bf16-mixed":
            optimizer.dtype = torch.bfloat16
        steps = min(self.trainer.estimated_stepping_batches, self.max_steps)
        if not 0 < steps < math.inf:
            return optimizer
        schedule: LRScheduler = CosineAnnealingLR(optimizer, int(steps))
        if warmup := self.recipe.warmup:
            ramp = LinearLR(optimizer, 1 / (warmup + 1), total_iters=warmup)
            schedule = ChainedScheduler([schedule, ramp])
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stamp(checkpoint, architecture=self._architecture, settings=self._settings)

    @property
    def _is_early(self) -> bool:
        return self.current_epoch < self.recipe.early_epochs

    def _augmented(self, batch: EpisodeBatch) -> Tensor:
        recipe, generator = self.recipe, self._generator("augmentation", batch.number)
        with torch.autocast(self.device.type, enabled=False):
            images = cropped(_pixels(batch), recipe.crop, generator)
            images = flipped(images, generator) if recipe.flip else images
            images = zoomed(images, recipe.zoom, generator) if recipe.zoom else images
            return jittered(images, recipe.jitter, generator) if recipe.jitter else images

    def _on_noisy_copies(self, support: Tensor, query: Tensor, batch: EpisodeBatch) -> Scores:
        """With the copies as a first dimension of the logits and the embeddings."""
        copies = 1 if self._is_early else self.recipe.copies
        images = self.add_noise(torch.cat([support, *[query] * copies]), batch.number)
        logits, weights, embeddings = self.scores(self._laid_out(images), batch.support_classes)
        by_copy = -1, len(query)
        return Scores(logits.unflatten(0, by_copy), weights, embeddings.unflatten(0, by_copy))

    def _attacked(self, support: Tensor, query: Tensor, batch: EpisodeBatch) -> Tensor:
        """SmoothAdv: the attack sees the very noise that the step then trains on."""

        def loss(images: Tensor) -> Tensor:
            logits = self._on_noisy_copies(support, images, batch).logits
            return smoothed_cross_entropy(logits, batch.targets)

        radius, steps = self.recipe.adversarial_radius, self.recipe.adversarial_steps
        self.encoder.eval()  # or each query could move the others, through BatchNorm
        attacked = l2_pgd(loss, query, radius, [2 * radius / steps] * steps)
        self.encoder.train()
        return attacked

    def _cross_entropy(self, stage: str, logits: Tensor, targets: Tensor) -> Tensor:
        """Logs it too, with the accuracy."""
        logits, targets = logits.flatten(0, 1), targets.repeat(len(logits))
        loss = functional.cross_entropy(logits, targets)
        for name, value in zip(_METRICS, (loss, logits.argmax(dim=1) == targets), strict=True):
            metric = self.metrics[f"{stage}/{name}"]
            assert isinstance(metric, MeanMetric)
            metric.update(value.detach().float())
            self.log(
                f"{stage}/{name}", metric, on_step=False, on_epoch=True, prog_bar=name == "accuracy"
            )
        return loss

    def _laid_out(self, images: Tensor) -> Tensor:
        return images.contiguous(memory_format=self._layout)

    def _generator(self, role: str, episode: int) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(
            derived_seed(self.recipe.seed, role, episode)
        )


def _pixels(batch: EpisodeBatch) -> Tensor:
    return unit_pixels(torch.cat([batch.support, batch.query]))
