"""Lightning's Trainer, from the `trainer` settings."""

import logging
import os
import warnings
from collections.abc import Sequence
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from fewshot_cert.cli.settings import RunSettings
from fewshot_cert.errors import InputError
from fewshot_cert.training.checkpoints import WholeCheckpoints

_NEEDLESS_WARNINGS = (
    ".*does not have many workers",  # episodes come out of memory
    ".*LeafSpec",  # Lightning's own use of PyTorch
    "The `srun` command is available",
)


def cluster_environment() -> ClusterEnvironment:
    """Who starts the ranks. Lightning would take any job in a Slurm allocation for `srun`'s."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and SLURMEnvironment.detect():
        return SLURMEnvironment(auto_requeue=False)  # submitit requeues, on a signal of its own
    return LightningEnvironment()


def build_trainer(
    settings: RunSettings, callbacks: Sequence[Callback] = (), logger: Any = False, **defaults: Any
) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _NEEDLESS_WARNINGS:
        warnings.filterwarnings("ignore", message)
    arguments = defaults | {k: v for k, v in settings.trainer.items() if v is not None}
    if isinstance(strategy := arguments.get("strategy"), str):  # the ranks are started for it
        arguments["strategy"] = strategy.replace("_spawn", "").replace("_fork", "")
    if arguments.get("enable_progress_bar", True):
        callbacks = [*callbacks, TQDMProgressBar(refresh_rate=10)]
    try:
        return Trainer(
            logger=logger,
            callbacks=list(callbacks),
            plugins=[WholeCheckpoints(), cluster_environment()],
            use_distributed_sampler=False,
            **arguments,
        )
    except (TypeError, ValueError, RuntimeError, MisconfigurationException) as error:
        raise InputError(f"impossible `trainer` settings {settings.trainer}: {error}") from error
