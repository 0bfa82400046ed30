"""Dealing out GPUs to the jobs of a sweep."""

import os
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

from omegaconf import OmegaConf

from fewshot_cert.locks import locked

_JOBS_WITHOUT_A_GPU = 2


def register_resolvers() -> None:
    """For the launchers' configs."""
    OmegaConf.register_new_resolver("local_jobs", _local_jobs, replace=True)
    OmegaConf.register_new_resolver("gpus_for", _gpus_for, replace=True)


@cache  # a worker keeps its GPU from job to job, since CUDA reads the choice only once
def take_one_gpu(folder: Path) -> ExitStack:
    """Hide from this process all GPUs but one that no other worker has, while any is free."""
    gpus = _visible_gpus()
    held = ExitStack()
    for place in count() if gpus else ():
        if held.enter_context(locked(folder / f"gpu{place}.lock", wait=False)):
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)]
            break
    return held


def _visible_gpus() -> list[str]:
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return listed.split(",")
    import torch  # only a launcher needs it this early

    return [str(index) for index in range(torch.cuda.device_count())]


def _local_jobs() -> int:
    return len(_visible_gpus()) or _JOBS_WITHOUT_A_GPU


def _gpus_for(accelerator: str, devices: int) -> int | None:
    return None if accelerator == "cpu" else devices
