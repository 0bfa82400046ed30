"""One process for each of a job's devices.

Lightning's `ddp` would start them by running the whole command again, sweep and all. So they are
started here, for this job alone, unless Slurm or torchrun already has.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.queues import SimpleQueue

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ParallelStrategy
from torch import distributed
from torch.multiprocessing.spawn import ProcessException, start_processes

from fewshot_cert.cli.allocator import keep_large_blocks
from fewshot_cert.cli.messages import EXPECTED, one_line, prepare_process
from fewshot_cert.cli.settings import RunSettings
from fewshot_cert.cli.trainer import build_trainer, cluster_environment
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.ranks import Ranks

Work = Callable[[Ranks], None]

_PATIENCE = timedelta(days=7)  # a rank may wait for another's share, or for another job's training


def on_every_rank(work: Work, settings: RunSettings) -> None:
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
    _start(work, settings, trainer.num_devices, cluster.main_port)


def _join(work: Work, trainer: Trainer) -> None:
    trainer.strategy.setup_environment()
    group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    ranks = Ranks(trainer.strategy.root_device, trainer.global_rank, trainer.world_size, group)
    work(ranks)
    ranks.gather(None)  # the job is over for all, or for none


def _start(work: Work, settings: RunSettings, processes: int, port: int) -> None:
    multiprocessing.set_start_method("spawn", force=True)  # joblib's own is unknown to a child
    refusals: SimpleQueue[str] = multiprocessing.SimpleQueue()
    threads = max(1, torch.get_num_threads() // processes)
    try:
        start_processes(_be_rank, (work, settings, port, threads, refusals), processes)
    except ProcessException as error:
        if refusals.empty():
            raise
        raise InputError(refusals.get()) from error


def _be_rank(
    index: int, work: Work, settings: RunSettings, port: int, threads: int, refusals: SimpleQueue
) -> None:
    os.environ.update(LOCAL_RANK=str(index), MASTER_PORT=str(port))
    torch.set_num_threads(threads)
    prepare_process()
    keep_large_blocks()
    try:
        _join(work, build_trainer(settings))
    except EXPECTED as error:
        refusals.put(one_line(error))
        sys.exit(1)
    distributed.destroy_process_group()
