"""Lightning's Trainer, from the `trainer` and `logger` settings."""

import logging
import warnings
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import TQDMProgressBar

from fewshot_cert.cli.settings import RunSettings
from fewshot_cert.errors import InputError


def build_trainer(
    settings: RunSettings, output: Path, callbacks: list[Callback], **defaults: Any
) -> Trainer:
    for name in ("lightning.pytorch", "pytorch_lightning"):  # it logs as the latter once that loads
        logging.getLogger(name).setLevel(logging.WARNING)
    # Episodes come out of memory, so loader workers would only take cores from training.
    warnings.filterwarnings("ignore", ".*does not have many workers")
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of PyTorch
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # this run's logs
    arguments = defaults | {k: v for k, v in settings.trainer.items() if v is not None}
    if arguments.get("enable_progress_bar", True):
        callbacks = [*callbacks, TQDMProgressBar(refresh_rate=10)]
    try:
        trainer = Trainer(
            default_root_dir=output,
            logger=instantiate(settings.logger, save_dir=str(output)),
            callbacks=callbacks,
            use_distributed_sampler=False,
            **arguments,
        )
    except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
        raise InputError(f"impossible `trainer` settings {settings.trainer}: {error}") from error
    if trainer.num_devices * trainer.num_nodes > 1:
        raise InputError("a run uses one device: set `trainer.devices=1`")
    return trainer
