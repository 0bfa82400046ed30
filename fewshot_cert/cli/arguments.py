"""Sparing the user some of Hydra's syntax."""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

# Any argument of the Trainer, or of an encoder's class, may be set, whether or not a file lists it.
_OPEN_ENDED = re.compile(r"^\+?(?=(trainer|encoder)\.\w+=)")
_PATH = re.compile(
    r"(\+*(?:checkpoint|backbone|support|(?:validation\.)?images|data_root|output_dir|dataset\.path|encoder\.weights))=(.+)"
)


def for_hydra(arguments: list[str]) -> list[str]:
    arguments = [_with_path_quoted(_OPEN_ENDED.sub("++", argument)) for argument in arguments]
    keys = [argument.partition("=")[0].lstrip("+") for argument in arguments]
    if "encoder._target_" in keys and "encoder" not in keys:
        arguments.insert(keys.index("encoder._target_"), "encoder=own")
    return arguments


def _with_path_quoted(argument: str) -> str:
    """Hydra refuses é and brackets, and reads 007 as 7."""
    if not (match := _PATH.fullmatch(argument)):
        return argument
    key, value = match.groups()
    is_plain_text = not value.isascii() and not set(value) & set("'\",$")
    if is_plain_text or (os.path.exists(os.path.expanduser(value)) and value != "null"):
        return f"{key}={QuotedString(value, Quote.single).with_quotes()}"
    return argument
