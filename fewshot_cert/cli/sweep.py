"""A sweep's top folder: what its jobs share, which of them failed, and its report."""

import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import count, product
from pathlib import Path
from typing import Any, ClassVar

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from fewshot_cert.atomic import write_text
from fewshot_cert.cli.process import errors_in_one_line
from fewshot_cert.errors import InputError
from fewshot_cert.locks import locked
from fewshot_cert.reporting.formats import read_json, write_json
from fewshot_cert.workflows.config import EXPECTED, is_incidental, one_line
from fewshot_cert.workflows.reports import benchmark_runs, failures, report
from fewshot_cert.workflows.run_folder import FAILED, LOCK, SHARED, contents

# The draws of an image don't depend on these.
_SHARING_DRAWS = (
    *("shots", "head", "support_draws", "episodes", "trim", "poisoned", "poisoned_in_all"),
    *("certifier", "alpha", "n", "radius", "tolerance", "max_samples"),
)
_JOBS_WITHOUT_A_GPU = 2


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.shared = self.path / SHARED
        self._record, self._failed = self.path / "sweep.json", self.path / FAILED

    def claim(self, arguments: list[str]) -> None:
        """Take a new or empty folder, or one that this same sweep has begun."""
        overrides = OverridesParser.create().parse_overrides(arguments)
        deciding = sorted(str(o.input_line) for o in overrides if not is_incidental(o.key_or_group))
        values = {
            o.key_or_group: list(o.sweep_string_iterator())
            for o in overrides
            if o.key_or_group in _SHARING_DRAWS and o.is_discrete_sweep()
        }
        self.path.mkdir(parents=True, exist_ok=True)
        with locked(self.path / LOCK):
            if not contents(self.path):
                write_json(self._record, {"overrides": deciding, "sharing_draws": values})
        if not self._record.exists() or read_json(self._record).get("overrides") != deciding:
            raise InputError(
                f"'{self.path}' already holds files of something else: choose another `output_dir`"
            )

    def variations(self) -> list[DictConfig]:
        """What turns a job's config into that of each job that may share its draws."""
        values = read_json(self._record)["sharing_draws"]
        choices = ([f"{key}={value}" for value in values[key]] for key in values)
        return [OmegaConf.from_dotlist(list(chosen)) for chosen in product(*choices)]

    @contextmanager
    def surviving(self, number: int, overrides: str) -> Iterator[None]:
        """Record a job's failure, so that the others go on."""
        note = self._failed / f"{number}.txt"
        note.unlink(missing_ok=True)
        print(f"\nJob {number}: {overrides}", file=sys.stderr)
        try:
            yield
        except Exception as error:
            if not isinstance(error, EXPECTED):
                traceback.print_exc()
            message = f"Job {number} ({overrides}) failed: {one_line(error)}"
            print(message, file=sys.stderr)
            self._failed.mkdir(exist_ok=True)
            write_text(note, message)

    def wait_for_slurm(self) -> None:
        """Hydra's launcher stops waiting at the first job that is lost."""
        from submitit import SlurmJob

        for submitted in self.path.glob(".submitit/*/*_submitted.pkl"):
            SlurmJob(submitted.parents[1] / "%j", submitted.parent.name).wait()

    def close(self, lost: Exception | None = None) -> None:
        if benchmark_runs(self.path):
            report(self.path)
        if failed := failures(self.path) or ([one_line(lost)] if lost else []):
            raise InputError(
                f"{len(failed)} of the jobs failed; with output_dir={self.path} the same command "
                f"runs just those. {failed[0]}"
            )
        shutil.rmtree(self.shared, ignore_errors=True)
        with suppress(OSError):
            self._failed.rmdir()


class SweepCallback(Callback):
    """Hydra would turn an error here into a warning, so each one exits."""

    _open: ClassVar[SweepFolder | None] = None

    @classmethod
    def after_a_lost_job(cls, error: Exception) -> None:
        """When a job's process is killed, the launcher raises, and Hydra calls no callback."""
        sweep, cls._open = cls._open, None
        if sweep:
            if type(error).__module__.startswith("submitit"):
                sweep.wait_for_slurm()
            sweep.close(lost=error)

    @errors_in_one_line()
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        listed = config.hydra.sweeper.get("params") or {}
        typed: Any = OmegaConf.to_container(config.hydra.overrides.task, resolve=False)
        arguments = [*(f"{k}={v}" for k, v in listed.items()), *typed]
        (sweep := SweepFolder(Path(config.hydra.sweep.dir))).claim(arguments)
        SweepCallback._open = sweep

    @errors_in_one_line()
    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        SweepCallback._open = None
        SweepFolder(Path(config.hydra.sweep.dir)).close()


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
