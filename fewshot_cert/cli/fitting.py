"""Fitting an encoder in a run's folder: the module that the settings ask for, and Lightning."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from lightning import Callback
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import EMAWeightAveraging
from torch import nn

from fewshot_cert.atomic import write_bytes
from fewshot_cert.cli.encoders import configured_encoder
from fewshot_cert.cli.job import is_incidental
from fewshot_cert.cli.run import Run
from fewshot_cert.cli.settings import ArithmeticSettings, BudgetSettings, TrainSettings
from fewshot_cert.cli.trainer import build_trainer
from fewshot_cert.encoders.architectures import describe
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.training.certification import default_monitor, monitorable
from fewshot_cert.training.checkpoints import BEST, LAST, Keeper
from fewshot_cert.training.datamodule import EpisodeDataModule
from fewshot_cert.training.fine_tuning import FineTuning, FineTuningModule
from fewshot_cert.training.logger import ForwardingLogger
from fewshot_cert.training.maml import MamlModule
from fewshot_cert.training.module import FewShotModule
from fewshot_cert.training.recipe import Recipe

_AFTER_TRAINING = {*BudgetSettings.model_fields, *ArithmeticSettings.model_fields, "pool", "split"}


def for_training(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _AFTER_TRAINING}


def initial_encoder(settings: TrainSettings) -> nn.Module:
    """The encoder that training starts from, if its results could be certified."""
    if settings.method.name == "finetune" and not settings.encoder.is_trained:
        raise InputError(
            "method=finetune starts from a trained encoder: add encoder=dinov2 or encoder.weights=…"
        )
    for loss in ("consistency", "alignment", "hinge"):
        if getattr(settings.recipe, loss) and settings.recipe.copies == 1:
            raise InputError(f"`recipe.{loss}` needs recipe.copies=2 or more")
    torch.manual_seed(settings.seed)  # for the initial weights
    channels, side = settings.dataset.channels, settings.image_size
    encoder = configured_encoder(settings.encoder, channels=channels, image_size=side)
    if width := settings.method.denoiser:
        if not isinstance(encoder, HuggingFace):
            raise InputError(
                "only a Hugging Face backbone can be given a denoiser: set method.denoiser=0, or "
                "build one into your own class"
            )
        if "denoiser" not in encoder.architecture:  # `encoder.weights` may have brought one
            encoder.add_denoiser(width)
    Sampler(encoder, settings.sigma).clean(torch.full((1, channels, side, side), 0.5))
    return encoder


def certification_in_training(settings: TrainSettings) -> tuple[Protocol, str]:
    """How the validation classes are certified, and the metric that chooses the best checkpoint."""
    try:
        protocol = settings.protocol(settings.validation)
    except InputError as error:
        raise InputError(f"in the `validation` settings: {error}") from error
    monitor = settings.validation.monitor or default_monitor(protocol)
    if monitor not in monitorable(protocol):
        raise InputError(
            f"`validation.monitor` must be one of {', '.join(monitorable(protocol))}; "
            f"got {monitor!r}"
        )
    return protocol, monitor


def training_module(settings: TrainSettings, encoder: nn.Module, **facts: Any) -> FewShotModule:
    """Its checkpoints record the settings and `facts`."""
    # Without what only concerns this job, since others may take over the checkpoints.
    recorded = {
        key: value
        for key, value in for_training(settings.recorded()).items()
        if key == "data_root" or not is_incidental(key)
    } | facts
    protocol, side = settings.protocol(settings.validation), settings.image_size
    recipe = Recipe(
        head=protocol.head,
        sigma=settings.train_sigma,
        noise_probability=settings.noise_probability,
        learning_rate=settings.learning_rate,
        temperature=settings.temperature,
        seed=settings.seed,
        **settings.recipe.of_a_step,
    )
    architecture = describe(encoder, (settings.dataset.channels, side, side))
    if protocol.adaptation:
        return MamlModule(encoder, architecture, recipe, recorded, settings.maml)
    if settings.method.name != "finetune":
        return FewShotModule(encoder, architecture, recipe, recorded)
    chosen = settings.method.model_dump(include={field.name for field in fields(FineTuning)})
    tuning = FineTuning(image_size=side, **chosen)
    return FineTuningModule(encoder, architecture, recipe, recorded, tuning=tuning)


def fit(
    run: Run,
    settings: TrainSettings,
    module: FewShotModule,
    data: EpisodeDataModule,
    *,
    monitor: str,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Train, from the last checkpoint if there is one. Gives facts for the summary."""
    keeper, last = Keeper(run.folder, monitor), run.folder / LAST
    unlimited = settings.trainer.get("max_steps") in (None, -1)
    if decay := settings.recipe.averaging:  # after the others, so that they validate the average
        callbacks = [*callbacks, EMAWeightAveraging(decay=decay)]
    trainer = build_trainer(
        settings,
        callbacks=[*callbacks, keeper],
        logger=ForwardingLogger(run.log),
        default_root_dir=run.folder,
        max_epochs=settings.dataset.epochs if unlimited else -1,
        inference_mode=False,  # MAML takes gradient steps in validation too
    )
    resumed, start = run.ranks.on_first(last.exists), time.perf_counter()
    try:
        trainer.fit(module, datamodule=data, ckpt_path=last if resumed else None, weights_only=True)
    except (MisconfigurationException, ValueError) as error:
        if trainer.global_step or isinstance(error, InputError):
            raise
        raise InputError(f"impossible `trainer` settings: {error}") from error
    if not run.ranks.on_first(last.exists):  # it took no step
        trainer.save_checkpoint(last, weights_only=False)
    if keeper.best_score is None and run.ranks.is_first:
        print(f"No validation ran, so {BEST} is the last model.")
        write_bytes(run.folder / BEST, last.read_bytes())
    return {
        "steps": trainer.global_step,
        "monitor": monitor,
        "best_score": keeper.best_score,
        "resumed": resumed,  # then the times are those since
        "seconds": time.perf_counter() - start,
    }
