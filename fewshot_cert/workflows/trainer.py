"""Lightning's Trainer, and one process for each of its devices.

Lightning's `ddp` would start the processes by running the whole command again, sweep and all. So
they are started here, for this job alone, unless Slurm or torchrun already has.
"""

import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from multiprocessing.queues import SimpleQueue
from pickle import PicklingError
from typing import Any

import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import ParallelStrategy
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes

from fewshot_cert.errors import InputError
from fewshot_cert.protocol.ranks import Ranks
from fewshot_cert.training.checkpoints import WholeCheckpoints
from fewshot_cert.workflows.config import EXPECTED, Job, one_line
from fewshot_cert.workflows.settings import RunSettings

Work = Callable[[Ranks], None]

_PATIENCE = timedelta(days=7)  # a rank may wait for another's share, or for another job's training


def cluster_environment() -> ClusterEnvironment:
    """Who starts the ranks. Lightning would take any job in a Slurm allocation for `srun`'s."""
    if TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1 and SLURMEnvironment.detect():
        nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1))
        os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(tasks // nodes))  # Lightning needs it
        return SLURMEnvironment(auto_requeue=False)  # submitit requeues, on a signal of its own
    return LightningEnvironment()


def build_trainer(
    settings: RunSettings, callbacks: Sequence[Callback] = (), logger: Any = False, **defaults: Any
) -> Trainer:
    # Its advice, as on workers for episodes that are in memory, is for those who write the loop.
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", category=FutureWarning, module="pytorch_lightning")
    arguments = defaults | {k: v for k, v in settings.trainer.items() if v is not None}
    arguments.pop("max_steps", None)  # `Keeper` sees to it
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


def on_every_rank(work: Work, job: Job, settings: RunSettings) -> None:
    trainer = build_trainer(settings)
    strategy, wanted = trainer.strategy, trainer.num_devices * trainer.num_nodes
    started = cluster_environment()
    if not isinstance(started, LightningEnvironment) and started.world_size() != wanted:
        raise InputError(
            f"`trainer.devices` × `trainer.num_nodes` is {wanted}, but {started.world_size()} "
            "tasks were started: start one task a device, or one task for all"
        )
    if wanted == 1:
        work(Ranks(strategy.root_device))
        return
    assert isinstance(strategy, ParallelStrategy)
    cluster = strategy.cluster_environment
    assert cluster
    if cluster.creates_processes_externally:
        _join(work, trainer)
        return
    if trainer.num_nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= {*os.environ}:
        raise InputError("several nodes need Slurm, or MASTER_ADDR, MASTER_PORT and NODE_RANK")
    _start(work, job, settings, trainer.num_devices, cluster.main_port)


def _join(work: Work, trainer: Trainer) -> None:
    trainer.strategy.setup_environment()
    group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    ranks = Ranks(trainer.strategy.root_device, trainer.global_rank, trainer.world_size, group)
    work(ranks)
    ranks.gather(None)  # the job is over for all, or for none


def _start(work: Work, job: Job, settings: RunSettings, processes: int, port: int) -> None:
    refusals: SimpleQueue[str] = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // processes)
    try:
        start_processes(_be_rank, (work, job, settings, port, threads, refusals), processes)
    except (PicklingError, AttributeError) as error:
        raise InputError(
            f"the ranks can't be given your own parts ({error}): define them at the top level of "
            "a module, or name them by `_target_`"
        ) from error
    except ProcessException as error:
        if refusals.empty():
            raise
        raise InputError(refusals.get()) from error


def _be_rank(
    index: int,
    work: Work,
    job: Job,
    settings: RunSettings,
    port: int,
    threads: int,
    refusals: SimpleQueue,
) -> None:
    os.environ.update(LOCAL_RANK=str(index), MASTER_PORT=str(port))
    torch.set_num_threads(threads)
    if job.prepare_rank:
        job.prepare_rank()
    try:
        _join(work, build_trainer(settings))
    except EXPECTED as error:
        refusals.put(one_line(error))
        sys.exit(1)
    distributed.destroy_process_group()
