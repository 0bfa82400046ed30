"""Checking settings, arguments and files' headers, all with pydantic."""

import re
from functools import cache, partial
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from fewshot_cert.errors import InputError

OWN_PART = "own:"  # starts the recorded name of a head, bound or loss of the user's
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _whole(value: object) -> object:
    """Lets people write 1e5."""
    value = _plain(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def listed(value: object) -> list[object]:
    value = _plain(value)
    return list(value) if isinstance(value, list | tuple | range) else [value]


Number = Annotated[float, BeforeValidator(_plain)]
Whole = Annotated[int, BeforeValidator(_whole)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Probability = Annotated[Number, Field(gt=0, lt=1)]
Radii = Annotated[list[NotNegative], BeforeValidator(listed), Field(min_length=1)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True, **_STRICT)

    @classmethod
    def checked(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise InputError(_complaint(error)) from error


class Partial(Strict):
    """Some keys of a mapping that has others too."""

    model_config = ConfigDict(extra="ignore")


class Options(Strict):
    """Settings that users also make in Python, where a wrong one is an `InputError` too."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_complaint(error)) from error


def checked(name: str, value: object, kind: Any) -> Any:
    """One argument, as the plain value of that type."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        raise InputError(_complaint(error, name)) from error


def part_name(part: object) -> str:
    """What records call a head, bound or loss. No code is ever found by this name."""
    if isinstance(part, str):
        return part
    if isinstance(part, partial):
        return f"{part_name(part.func)}{part.keywords or ''}"
    named: Any = part if hasattr(part, "__qualname__") else type(part)
    arguments = getattr(part, "__dict__", {}).items()
    plain = {k: v for k, v in arguments if isinstance(v, int | float | str) and k[0] != "_"}
    return f"{OWN_PART}{named.__module__}.{named.__qualname__}{plain or ''}"


def first_problem(error: BaseException) -> str:
    """What went wrong, in one line."""
    if not isinstance(error, ValidationError):
        return str(error).partition("\n")[0]
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))!r}: {problem['msg']}"


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=_STRICT)


def _complaint(error: ValidationError, *outer: str) -> str:
    problem = error.errors()[0]
    key = ".".join(part for part in (*outer, *problem["loc"]) if isinstance(part, str))
    context, given = problem.get("ctx", {}), problem["input"]
    if isinstance(inner := context.get("error"), InputError):
        is_nested = key and isinstance(given, dict) and "_target_" not in given
        return str(inner).replace("`", f"`{key}.", 1) if is_nested else str(inner)
    if problem["type"] == "extra_forbidden":
        return f"unknown setting `{key}`: `--cfg job` lists them"
    if problem["type"] == "missing":
        return f"`{key}` is required"
    if type(context.get("le")) is int and context["le"] > 1:
        return f"`{key}` is {given:,}, past the limit of {context['le']:,}: lower it"
    return f"`{key}` {re.sub('^(Input|Value) ', '', problem['msg'])}, got {given!r}"
