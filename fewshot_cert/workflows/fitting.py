"""Fitting an encoder in a run's folder: the module that the settings ask for, and Lightning."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EMAWeightAveraging
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import nn

from fewshot_cert.atomic import write_bytes
from fewshot_cert.encoders.architectures import OWN, describe
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.errors import InputError
from fewshot_cert.inference.engine import without_exporting
from fewshot_cert.inference.precision import cpu_has
from fewshot_cert.protocol.protocol import Budget, Protocol
from fewshot_cert.smoothing.sampler import Sampler
from fewshot_cert.training.certification import default_monitor, monitorable
from fewshot_cert.training.checkpoints import BEST, LAST, Keeper
from fewshot_cert.training.datamodule import EpisodeDataModule
from fewshot_cert.training.fine_tuning import FineTuningModule
from fewshot_cert.training.maml import MamlModule
from fewshot_cert.training.module import FewShotModule
from fewshot_cert.training.recipe import Recipe
from fewshot_cert.validation import Natural, checked
from fewshot_cert.workflows.config import is_incidental
from fewshot_cert.workflows.models import configured_encoder
from fewshot_cert.workflows.run import Run
from fewshot_cert.workflows.settings import ArithmeticSettings, TrainSettings
from fewshot_cert.workflows.trainer import build_trainer

_AFTER_TRAINING = {
    *Budget.model_fields,
    "queries",
    *ArithmeticSettings.model_fields,
    "pool",
    "split",
}


def for_training(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in _AFTER_TRAINING}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For initial weights. The caller's own random state comes back afterwards."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


def initial_encoder(settings: TrainSettings) -> nn.Module:
    """The encoder that training starts from, if its results could be certified."""
    if settings.method.name == "finetune" and not settings.encoder.is_trained:
        raise InputError(
            "method=finetune starts from a trained encoder: add encoder=dinov2 or encoder.weights=…"
        )
    if settings.method.name == "finetune" and settings.loss:
        raise InputError("method=finetune has no labels, and so takes no `loss`: leave it out")
    channels, side = settings.dataset.channels, settings.image_size
    with seeded(settings.seed):
        encoder = configured_encoder(settings.encoder, channels=channels, image_size=side)
        if settings.method.denoiser and not isinstance(encoder, HuggingFace):
            raise InputError(
                "only a Hugging Face backbone can be given a denoiser: set method.denoiser=0, or "
                "build one into your own class"
            )
        # `encoder.weights` may have brought one.
        if settings.method.denoiser and not hasattr(encoder, "denoiser"):
            cast(HuggingFace, encoder).add_denoiser(settings.method.denoiser)
    with without_exporting():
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
        loss=settings.loss,
        **dict(settings.recipe),
    )
    facts = {"architecture": describe(encoder, (settings.dataset.channels, side, side))}
    facts["settings"] = recorded
    if protocol.adaptation:
        return MamlModule(encoder, recipe, maml=settings.maml, **facts)
    if settings.method.name != "finetune":
        return FewShotModule(encoder, recipe, **facts)
    with seeded(settings.seed):
        return FineTuningModule(encoder, recipe, tuning=settings.method, image_size=side, **facts)


def _suits_bfloat16(settings: TrainSettings, device: torch.device) -> bool:
    """A user's own module, and MAML's second derivatives, stay in float32 unless asked."""
    is_known = settings.encoder.name != OWN and settings.method.name != "maml"
    return is_known and device.type == "cpu" and cpu_has("avx512_bf16", "amx_bf16")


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
    unlimited = settings.trainer.get("max_steps") in (None, -1)
    if not unlimited:
        module.max_steps = checked("trainer.max_steps", settings.trainer["max_steps"], Natural)
    keeper, last = Keeper(run.folder, monitor, module.max_steps), run.folder / LAST
    if decay := settings.recipe.averaging:  # after the others, so that they validate the average
        callbacks = [*callbacks, EMAWeightAveraging(decay=decay)]
    trainer = build_trainer(
        settings,
        callbacks=[*callbacks, keeper],
        logger=ForwardingLogger(run.log),
        default_root_dir=run.folder,
        max_epochs=settings.dataset.epochs if unlimited else -1,
        precision="bf16-mixed" if _suits_bfloat16(settings, run.ranks.device) else None,
        inference_mode=False,  # MAML takes gradient steps in validation too
    )
    resumed, start = run.ranks.on_first(last.exists), time.perf_counter()
    try:
        trainer.fit(module, datamodule=data, ckpt_path=last if resumed else None, weights_only=True)
    except SIGTERMException:  # it would exit as if all had gone well
        sys.exit(128 + signal.SIGTERM)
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


class ForwardingLogger(Logger):
    name, version = "fewshot_cert", None

    def __init__(self, log: Callable[[Mapping[str, float], int], None]) -> None:
        super().__init__()
        self._log = log

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._log(metrics, step or 0)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run records its settings itself."""
