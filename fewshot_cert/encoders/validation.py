"""Checking the plain values that come out of a file."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


def first_problem(error: BaseException) -> str:
    """What went wrong, in one line."""
    if not isinstance(error, ValidationError):
        return str(error).partition("\n")[0]
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))!r}: {problem['msg']}"
