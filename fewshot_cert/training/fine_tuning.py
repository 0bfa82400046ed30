"""Adapting a trained encoder without labels: a noisy image should embed where the clean one did."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.data.splits import Split
from fewshot_cert.encoders.adapter import Adapter
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.training.datamodule import EpisodeBatch
from fewshot_cert.training.losses import misalignment
from fewshot_cert.training.module import FewShotModule
from fewshot_cert.training.recipe import Method
from fewshot_cert.training.views import Views


def unlabelled_batches(split: Split, *, batch_size: int, seed: int) -> Episodes:
    """Random batches of the split's images, as episodes of one class that holds them all."""
    images = np.sort(np.concatenate(list(split.classes.values())))
    pooled = Split(split.name, split.store, {"any": images})
    return Episodes(pooled, ways=1, shots=0, queries=min(batch_size, len(images)), seed=seed)


class FineTuningModule(FewShotModule):
    """Pulls the embedding of each image, noisy or not, towards a frozen copy's of the clean one.

    With an adapter, `encoder` is still whole after every step: the adapter's changes are written
    into it. So it is certified, saved and loaded like any other.
    """

    def __init__(self, *arguments: Any, tuning: Method, image_size: int, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._tuning, self._image_size = tuning, image_size
        teacher = copy.deepcopy(self.encoder).eval().requires_grad_(False)
        # In a tuple, so that Lightning neither trains nor saves them.
        self._unregistered = _Tokens(teacher), _Tokens(self.encoder)
        self.adapter = Adapter(_adaptable(teacher), tuning.rank) if tuning.rank else None
        if self.adapter:
            for name, weight in self.encoder.named_parameters():
                weight.requires_grad_(_is_of_the_denoiser(name))

    def on_fit_start(self) -> None:
        teacher, _ = self._unregistered
        self._first_weights = _adaptable(teacher.to(self.device).encoder)

    def loss(self, batch: EpisodeBatch) -> Tensor:
        (teacher, student), tuning, recipe = self._unregistered, self._tuning, self.recipe
        images = self._pictures(batch)
        with torch.no_grad():
            _, targets = teacher(images.clone(), denoise=False)
        changed = self.adapter(self._first_weights) if self.adapter else {}
        noisy = self._laid_out(self._noisy_copies(images, batch.number))
        outputs = functional_call(student, {f"encoder.{k}": v for k, v in changed.items()}, noisy)
        denoised, tokens = (each.unflatten(0, (recipe.copies, -1)) for each in outputs)
        distances = 1 - (tokens * targets).sum(dim=-1)
        loss = distances[..., 0].mean()
        if tuning.patch_loss and distances.shape[-1] > 1:
            loss = loss + tuning.patch_loss * distances[..., 1:].mean()
        if tuning.pixel_loss:
            loss = loss + tuning.pixel_loss * (denoised - images).square().mean()
        if recipe.alignment:
            loss = loss + recipe.alignment * misalignment(tokens[:, :, 0])
        self.log("train/loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=1)
        return loss

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        for name, weight in (self.adapter(self._first_weights) if self.adapter else {}).items():
            self.encoder.get_parameter(name).copy_(weight)

    def _pictures(self, batch: EpisodeBatch) -> Tensor:
        if not self._tuning.views:
            return self._augmented(batch)
        views = Views(self._image_size, self._generator("views", batch.number))
        with torch.autocast(self.device.type, enabled=False):
            return views(unit_pixels(batch.query))

    def _noisy_copies(self, images: Tensor, number: int) -> Tensor:
        """The copies of an image share their σ."""
        recipe, generator = self.recipe, self._generator("training", number)
        dice, share = images.new_empty(2, len(images), 1, 1, 1).uniform_(generator=generator)
        sigmas = recipe.sigma * (dice < recipe.noise_probability)
        noise = images.new_empty(recipe.copies, *images.shape).normal_(generator=generator)
        noise *= sigmas * share if self._tuning.vary_sigma else sigmas
        return (images + noise).flatten(0, 1)


class _Tokens(nn.Module):
    """The denoised images, and unit vectors (N, T, D): the embedding, then any of patches."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor, *, denoise: bool = True) -> tuple[Tensor, Tensor]:
        if isinstance(self.encoder, HuggingFace):
            images = self.encoder.denoised(images) if denoise else images
            tokens = self.encoder.tokens(images)
        else:
            tokens = self.encoder(images).flatten(1)[:, None]
        return images, functional.normalize(tokens.float(), dim=2)


def _adaptable(encoder: nn.Module) -> dict[str, Tensor]:
    return {
        f"{name}.weight".lstrip("."): layer.weight
        for name, layer in encoder.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and not _is_of_the_denoiser(name)
    }


def _is_of_the_denoiser(name: str) -> bool:
    return name.startswith("denoiser.")
