"""Dealing out GPUs to the jobs of a sweep."""

import os
from functools import cache
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from omegaconf import OmegaConf

_JOBS_WITHOUT_A_GPU = 2


def register_resolvers() -> None:
    """For the launchers' configs."""
    OmegaConf.register_new_resolver("local_jobs", _local_jobs, replace=True)
    OmegaConf.register_new_resolver("gpus_for", _gpus_for, replace=True)


@cache  # a worker keeps its GPU from job to job, since CUDA reads the choice only once
def take_one_gpu(folder: Path) -> BaseFileLock | None:
    """Hide from this process all GPUs but one that no other worker has, while any is free."""
    gpus = _visible_gpus()
    for place in count() if gpus else ():
        lock = FileLock(folder / f"gpu{place}.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            continue
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]
        return lock
    return None


def _visible_gpus() -> list[str]:
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return listed.split(",")
    import torch  # only a launcher needs it this early

    return [str(index) for index in range(torch.cuda.device_count())]


def _local_jobs() -> int:
    return len(_visible_gpus()) or _JOBS_WITHOUT_A_GPU


def _gpus_for(accelerator: str, devices: int) -> int | None:
    return None if accelerator == "cpu" else devices
