"""The trained encoders that come with the package."""

import os
from pathlib import Path

from fewshot_cert.errors import InputError

DEFAULT_CHECKPOINT = "photos"
SHIPPED = (DEFAULT_CHECKPOINT, "mini_imagenet", "cifar_fs", "omniglot")
_PACKAGE = Path(__file__).parents[1]


def shipped_or_own(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The shipped file of that name, unless the user has a file of that name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a checkpoint is a path or a name, got {type(path).__name__}")
    if str(path) not in SHIPPED or os.path.isfile(path):
        return os.path.expanduser(path)
    inside = _PACKAGE / "pretrained"  # in a clone it is beside the package
    return (inside if inside.is_dir() else _PACKAGE.parent / "pretrained") / f"{path}.safetensors"
