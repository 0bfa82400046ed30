"""From a command line to jobs."""

import multiprocessing
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from fewshot_cert.cli.process import (
    collect_less_often,
    errors_in_one_line,
    prepare_process,
)
from fewshot_cert.cli.sweep import SweepCallback, SweepFolder, register_resolvers, take_one_gpu
from fewshot_cert.defaults import packaged
from fewshot_cert.errors import InputError
from fewshot_cert.workflows.config import Job, resolved

# These may be set whether or not a file lists them.
_OPEN_ENDED = re.compile(
    r"^\+?(?=((trainer|encoder|head|loss|certifier)\.\w+|dataset\.(download|path))=)"
)
# Hydra would refuse é and brackets in these, and read 007 as 7.
_TEXT = (
    *("checkpoint", "backbone", "support", "images", "validation.images", "data_root"),
    *("save", "impostors"),
    *("output_dir", "dataset.path", "encoder.weights", "encoder.model"),
    *("logger.project", "logger.entity"),
)
_HYDRA_SYNTAX = re.compile(r"""null|(['"]).*\1|(choice|range|glob|sort|shuffle)\(.*\)|""")


def launch(work: Callable[[Job], None], config_name: str) -> None:
    """Do the work for each config that the command line asks for."""
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and the message is ours
    collect_less_often()
    prepare_process()
    register_resolvers()

    @hydra.main(str(packaged("conf").resolve()), config_name, version_base="1.3")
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
    context = HydraConfig.get()
    output = Path(context.runtime.output_dir)
    try:
        if "experiment" in config:  # that is where Hydra then puts the file's settings
            raise InputError(
                "an experiment's file must begin with the line `# @package _global_`, with not "
                "even a byte order mark before it"
            )
        if context.mode != RunMode.MULTIRUN:
            work(Job(resolved(config), output, prepare_rank=prepare_process))
            return
        sweep = SweepFolder(Path(context.sweep.dir))
        with sweep.surviving(context.job.num, context.job.override_dirname):
            if "Joblib" in context.launcher._target_:
                multiprocessing.set_start_method("spawn", force=True)  # ranks don't know joblib's
                if config.trainer.devices == 1:
                    take_one_gpu(sweep.shared)
            companions = [resolved(OmegaConf.merge(config, c)) for c in sweep.variations()]
            work(Job(resolved(config), output, sweep.path, companions, prepare_process))
    finally:
        with suppress(OSError):
            output.rmdir()  # only if a refused job left it empty


def for_hydra(arguments: list[str]) -> list[str]:
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & {*arguments})
    arguments = [_quoted(_OPEN_ENDED.sub("++", argument), is_sweep) for argument in arguments]
    keys = [argument.partition("=")[0].lstrip("+") for argument in arguments]
    if keys.count("support") > 1:
        raise InputError("`support` is given twice: put all the classes in one folder")
    if keys.count("images") > 1:  # Hydra would keep only the last
        places = [index for index, key in enumerate(keys) if key == "images"]
        values = (arguments[index].partition("=")[2] for index in places)
        listed = ",".join(v[1:-1] if v.startswith("[") else v for v in values)
        for index in places:
            arguments[index] = f"images=[{listed}]"
    if "certifier._target_" in keys:  # it can't be set inside the default list
        arguments.insert(keys.index("certifier._target_"), "certifier=null")
        keys.insert(keys.index("certifier._target_"), "certifier")
    if "encoder._target_" in keys and "encoder" not in keys:
        arguments.insert(keys.index("encoder._target_"), "encoder=own")
    return arguments


def _quoted(argument: str, is_sweep: bool) -> str:
    key, _, value = argument.partition("=")
    name = key.lstrip("+")
    exists = value != "null" and os.path.exists(os.path.expanduser(value))
    if name not in _TEXT or (not exists and _HYDRA_SYNTAX.fullmatch(value)):
        return argument
    if not exists and name == "images" and (listed := re.fullmatch(r"\[(.*)\]", value)):
        return f"{key}=[{_each_quoted(listed[1])}]"
    if not exists and is_sweep and name != "output_dir":
        return f"{key}={_each_quoted(value)}"
    return f"{key}={QuotedString(value, Quote.single).with_quotes()}"


def _each_quoted(values: str) -> str:
    return ",".join(
        each if _HYDRA_SYNTAX.fullmatch(each) else QuotedString(each, Quote.single).with_quotes()
        for each in re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)""", values)
    )
