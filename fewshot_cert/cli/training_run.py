"""One training run: fit, choose the best checkpoint on validation classes, certify it."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from fewshot_cert.cli.benchmark_run import BenchmarkRun
from fewshot_cert.cli.settings import TrainSettings
from fewshot_cert.cli.trainer import build_trainer
from fewshot_cert.encoders.architectures import build_encoder
from fewshot_cert.encoders.checkpoint import load_encoder
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.training.certification import CertificationCallback, default_monitor, monitorable
from fewshot_cert.training.checkpoints import Keeper
from fewshot_cert.training.datamodule import EpisodeDataModule
from fewshot_cert.training.maml import MamlModule
from fewshot_cert.training.module import FewShotModule, Recipe


def train(settings: TrainSettings, output: Path) -> None:
    validation = settings.validation
    try:
        protocol = settings.protocol(validation)
    except InputError as error:
        raise InputError(f"in the `validation` settings: {error}") from error
    monitor = validation.monitor or default_monitor(protocol)
    if monitor not in monitorable(protocol):
        raise InputError(
            f"`validation.monitor` must be one of {', '.join(monitorable(protocol))}; "
            f"got {monitor!r}"
        )
    best, last = Keeper(output, "best", monitor), Keeper(output, "last")
    unlimited = settings.trainer.get("max_steps") in (None, -1)
    trainer = build_trainer(
        settings,
        output,
        [best, last],
        max_epochs=settings.dataset.epochs if unlimited else -1,
        inference_mode=False,  # MAML takes gradient steps in validation too
    )
    shape = {"channels": settings.dataset.channels, "image_size": settings.image_size}
    architecture = settings.encoder.model_dump() | shape
    build_encoder(architecture)  # refuses a size that it can't take, before images are decoded

    run = BenchmarkRun(settings, output)
    recorded = settings.recorded() | {"classes": run.dataset.assignment, "data": run.dataset.title}
    module = _module(settings, protocol, architecture, recorded)
    data = EpisodeDataModule(
        run.episodes("train", settings.train_queries, "train_queries"),
        run.episodes("val", settings.train_queries, "train_queries"),
        train_episodes=settings.train_episodes,
        val_episodes=validation.episodes,
    )
    certification = CertificationCallback(
        run.episodes("val", validation.queries, "validation.queries"), protocol
    )
    trainer.callbacks.insert(0, certification)  # type: ignore[attr-defined]

    facts = _fit(trainer, module, data, output, best)
    run.finish(
        load_encoder(output / "best.ckpt").to(trainer.strategy.root_device),
        training=facts | {"callback_seconds": certification.seconds},
    )


def _module(
    settings: TrainSettings,
    protocol: Protocol,
    architecture: dict[str, Any],
    recorded: dict[str, Any],
) -> FewShotModule:
    torch.manual_seed(settings.seed)  # for the initial weights
    recipe = Recipe(
        head=protocol.head,
        sigma=settings.train_sigma,
        noise_probability=settings.noise_probability,
        learning_rate=settings.learning_rate,
        temperature=settings.temperature,
        seed=settings.seed,
    )
    if protocol.adaptation:
        return MamlModule(architecture, recipe, recorded, settings.maml)
    return FewShotModule(architecture, recipe, recorded)


def _fit(
    trainer: Trainer,
    module: FewShotModule,
    data: EpisodeDataModule,
    output: Path,
    best: Keeper,
) -> dict[str, Any]:
    start = time.perf_counter()
    try:
        trainer.fit(module, datamodule=data)
    except (MisconfigurationException, ValueError) as error:
        if trainer.global_step or isinstance(error, InputError):
            raise
        raise InputError(f"impossible `trainer` settings: {error}") from error
    trainer.save_checkpoint(output / "last.ckpt", weights_only=False)
    score = best.best_model_score
    if score is None:
        print("No validation ran, so best.ckpt is the last model.")
        shutil.copyfile(output / "last.ckpt", output / "best.ckpt")
    return {
        "steps": trainer.global_step,
        "monitor": best.monitor,
        "best_score": None if score is None else score.item(),
        "seconds": time.perf_counter() - start,
    }
