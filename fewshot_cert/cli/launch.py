"""From a command line to jobs."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from fewshot_cert.cli.allocator import collect_less_often, keep_large_blocks
from fewshot_cert.cli.arguments import for_hydra
from fewshot_cert.cli.gpus import register_resolvers, take_one_gpu
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.messages import errors_in_one_line, prepare_process
from fewshot_cert.cli.sweep import SweepCallback, SweepFolder
from fewshot_cert.errors import InputError


def launch(work: Callable[[Job], None], config_name: str, config_folder: Path | None) -> None:
    """Do the work for each config that the command line asks for."""
    folder = config_folder or Path(str(files("fewshot_cert.conf")))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and the message is ours
    collect_less_often()
    prepare_process()
    register_resolvers()

    @hydra.main(str(folder.resolve()), config_name, version_base="1.3")
    def run(config: DictConfig) -> None:
        _run_job(work, config)

    with errors_in_one_line():
        sys.argv[1:] = for_hydra(sys.argv[1:])
        try:
            run()
        except Exception as error:
            SweepCallback.after_a_lost_job(error)
            raise


@errors_in_one_line()  # before Hydra adds lines of its own
def _run_job(work: Callable[[Job], None], config: DictConfig) -> None:
    prepare_process()  # a launcher may have started a new process
    keep_large_blocks()
    context = HydraConfig.get()
    output = Path(context.runtime.output_dir)
    try:
        if "experiment" in config:  # that is where Hydra then puts the file's settings
            raise InputError(
                "an experiment's file must begin with the line `# @package _global_`, with not "
                "even a byte order mark before it"
            )
        if context.mode != RunMode.MULTIRUN:
            work(Job(_resolved(config), output))
            return
        sweep = SweepFolder(Path(context.sweep.dir))
        with sweep.surviving(context.job.num, context.job.override_dirname):
            if "Joblib" in context.launcher._target_ and config.trainer.devices == 1:
                take_one_gpu(sweep.shared)
            companions = [_resolved(OmegaConf.merge(config, c)) for c in sweep.variations()]
            work(Job(_resolved(config), output, sweep.path, companions))
    finally:
        with suppress(OSError):
            output.rmdir()  # only if a refused job left it empty


def _resolved(config: Any) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))
