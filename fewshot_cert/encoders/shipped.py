"""The trained encoders that come with the package."""

import os
from pathlib import Path

DEFAULT_CHECKPOINT = "photos"
SHIPPED = (DEFAULT_CHECKPOINT, "mini_imagenet", "cifar_fs", "omniglot")
_PACKAGE = Path(__file__).parents[1]


def shipped_or_own(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The shipped file of that name, unless the user has a file of that name."""
    if str(path) not in SHIPPED or os.path.isfile(path):
        return path
    inside = _PACKAGE / "pretrained"  # in a clone it is beside the package
    return (inside if inside.is_dir() else _PACKAGE.parent / "pretrained") / f"{path}.safetensors"
