"""Errors in one line."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from fewshot_cert.errors import InputError
from fewshot_cert.reporting.table_formats import printable

EXPECTED = (
    InputError,
    OSError,
    HydraException,
    OmegaConfBaseException,
    YAMLError,
    UnicodeDecodeError,
)


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except EXPECTED as error:
        sys.exit(f"error: {printable(one_line(error))}")


def one_line(error: Exception) -> str:
    text = str(error) or str(error.__cause__)
    if isinstance(error, OverrideParseException):
        return f"can't read `{error.override}`: write key=value, and quote a value with symbols"
    if unknown := re.match(r"Could not override '(.+?)'", text):
        return f"unknown setting `{unknown[1]}`: `--cfg job` lists them"
    if isinstance(error, UnicodeDecodeError):
        return f"a config or other text file can't be read ({text}): save it as UTF-8"
    if isinstance(error, MissingMandatoryValue):
        return f"`{error.full_key}` is required: add {error.full_key}=…"
    return " ".join(re.split(r"\s*(?:Config search path:|full_key:|See https)", text)[0].split())


def prepare_process() -> None:
    """What a command may change, since the process is its own."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):  # not every pipe can take σ
        reconfigure(errors="backslashreplace")
    # No window is ever opened, and a notebook's backend may not be installed here.
    os.environ["MPLBACKEND"] = "agg"
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels")  # the reader has its own limit
