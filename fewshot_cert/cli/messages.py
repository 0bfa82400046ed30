"""Errors in one line."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from fewshot_cert.errors import InputError

EXPECTED = (InputError, OSError, HydraException, OmegaConfBaseException, YAMLError)


@contextmanager
def errors_in_one_line() -> Iterator[None]:
    try:
        yield
    except EXPECTED as error:
        sys.exit(f"error: {one_line(error)}")


def one_line(error: Exception) -> str:
    text = str(error) or str(error.__cause__)
    if isinstance(error, OverrideParseException):
        return f"can't read `{error.override}`: write key=value, and quote a value with symbols"
    if unknown := re.match(r"Could not override '(.+?)'", text):
        return f"unknown setting `{unknown[1]}`: `--cfg job` lists them"
    if isinstance(error, MissingMandatoryValue):
        return f"`{error.full_key}` is required: add {error.full_key}=…"
    return " ".join(re.split(r"\s*(?:Config search path:|full_key:|See https)", text)[0].split())


def allow_any_text() -> None:
    """Not every terminal or pipe can take σ."""
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
