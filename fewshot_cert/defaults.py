"""The defaults of all settings. Each is written once, in `conf/`, where the commands read it."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml


def packaged(name: str) -> Path:
    """A folder that is inside the package once it is installed, and beside it in a clone."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


@cache
def configured(name: str) -> Mapping[str, Any]:
    """The values in a file of `conf/`."""
    return dict(yaml.safe_load((packaged("conf") / f"{name}.yaml").read_bytes()))
