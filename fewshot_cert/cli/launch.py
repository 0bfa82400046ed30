"""From a command line to a job: Hydra, the run's folder, and errors in one line."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from fewshot_cert.cli.allocator import keep_large_blocks
from fewshot_cert.errors import InputError

Job = Callable[[dict[str, Any], Path], None]


def launch(job: Job, config_name: str, config_folder: Path | None) -> None:
    """Run the job for each config that the command line asks for."""
    folder = config_folder or Path(str(files("fewshot_cert.conf")))
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises, and the message is ours
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every terminal or pipe can take σ
        sys.stdout.reconfigure(errors="backslashreplace")
    # Any argument of the Trainer may be set, whether or not the config file lists it.
    sys.argv[1:] = [re.sub(r"^\+?(?=trainer\.\w+=)", "++", argument) for argument in sys.argv[1:]]

    @hydra.main(str(folder.resolve()), config_name, version_base="1.3")
    @_errors_in_one_line()  # before Hydra adds lines of its own
    def run(config: DictConfig) -> None:
        keep_large_blocks()
        output = Path(HydraConfig.get().runtime.output_dir)
        if any(output.iterdir()):
            raise InputError(f"'{output}' already holds files: choose another `output_dir`")
        try:
            values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            job(cast(dict[str, Any], values), output)
        finally:
            with suppress(OSError):
                output.rmdir()  # only if a refused job left it empty

    with _errors_in_one_line():
        run()


@contextmanager
def _errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError) as error:
        sys.exit(f"error: {_one_line(error)}")


def _one_line(error: Exception) -> str:
    text = str(error) or str(error.__cause__)
    if isinstance(error, OverrideParseException):
        return f"can't read `{error.override}`: write key=value, and quote a value with symbols"
    if unknown := re.match(r"Could not override '(.+?)'", text):
        return f"unknown setting `{unknown[1]}`: `--help` lists them"
    if isinstance(error, MissingMandatoryValue):
        return f"`{error.full_key}` is required: add {error.full_key}=…"
    return " ".join(re.split(r"\s*(?:Config search path:|full_key:|See https)", text)[0].split())
