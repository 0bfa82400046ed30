"""Checking the plain values that come from a file or a user."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def complaint(error: ValidationError) -> str:
    """About a setting that the user gave."""
    problem = error.errors()[0]
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return f"unknown setting `{key}`: `--cfg job` lists them"
    if problem["type"] == "missing":
        return f"`{key}` is required"
    return f"`{key}` {problem['msg'].removeprefix('Input ')}, got {problem['input']!r}"


def first_problem(error: BaseException) -> str:
    """What went wrong, in one line."""
    if not isinstance(error, ValidationError):
        return str(error).partition("\n")[0]
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))!r}: {problem['msg']}"
