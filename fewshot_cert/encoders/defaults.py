"""The settings that suit an encoder. Its file holds them, and they travel on with the module."""

from typing import Any

import numpy as np
from pydantic import ConfigDict, Field, ValidationError
from torch import nn

from fewshot_cert.encoders.validation import Strict, complaint
from fewshot_cert.errors import InputError

ATTRIBUTE = "smoothing_defaults"
MOST_SUPPORT_DRAWS = 1024


class Defaults(Strict):
    """These values are for an encoder that comes with none."""

    model_config = ConfigDict(extra="ignore")

    sigma: float = Field(0.25, gt=0)
    head: str = "prototype"
    support_draws: int = Field(0, ge=0, le=MOST_SUPPORT_DRAWS)

    def changed(self, **given: Any) -> "Defaults":
        """With the values that a user gave, where None leaves one as it is."""
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
        try:
            return self.model_validate(
                dict(self) | {k: v for k, v in plain.items() if v is not None}
            )
        except ValidationError as error:
            raise InputError(complaint(error)) from error


def defaults_of(encoder: nn.Module) -> Defaults:
    return getattr(encoder, ATTRIBUTE, None) or Defaults.model_validate({})
