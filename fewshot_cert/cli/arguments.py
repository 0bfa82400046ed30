"""Sparing the user some of Hydra's syntax."""

import os
import re

from hydra.core.override_parser.types import Quote, QuotedString

from fewshot_cert.errors import InputError

# These may be set whether or not a file lists them.
_OPEN_ENDED = re.compile(r"^\+?(?=((trainer|encoder)\.\w+|dataset\.(download|path))=)")
# Hydra would refuse é and brackets in these, and read 007 as 7.
_TEXT = (
    *("checkpoint", "backbone", "support", "images", "validation.images", "data_root"),
    *("output_dir", "dataset.path", "encoder.weights", "encoder.model"),
    *("logger.project", "logger.entity"),
)
_HYDRA_SYNTAX = re.compile(r"""null|(['"]).*\1|(choice|range|glob|sort|shuffle)\(.*\)|""")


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
