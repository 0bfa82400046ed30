"""The trained encoders that come with the package, and the backbones that they are built on."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from fewshot_cert.defaults import packaged
from fewshot_cert.errors import InputError
from fewshot_cert.validation import first_problem

DEFAULT_CHECKPOINT = "photos"
SHIPPED = (DEFAULT_CHECKPOINT, "mini_imagenet", "cifar_fs", "omniglot")
_FILE = "model.safetensors"


def shipped_or_own(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """The shipped file of that name, unless the user has a file of that name."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a checkpoint is a path or a name, got {type(path).__name__}")
    if str(path) not in SHIPPED or os.path.isfile(path):
        return os.path.expanduser(path)
    return packaged("pretrained") / f"{path}.safetensors"


@dataclass(frozen=True)
class Pin:
    revision: str
    sha256: str  # of its weights


# A file can choose only among these, so it can't make anyone download something else.
PINNED = {
    "facebook/dinov2-small": Pin(
        revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
        sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    )
}


def pinned_weights(model: str, folder: str | os.PathLike[str] | None = None) -> dict[str, Tensor]:
    """From the folder, or else from Hugging Face's cache, into which they are downloaded once."""
    if model not in PINNED:
        raise InputError(f"the backbone {model!r} is unknown to this version: upgrade fewshot_cert")
    path = _downloaded(model) if folder is None else Path(folder).expanduser()
    path = path / _FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"there is no '{path}', the weights of {model}: {_by_hand(model)}")
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != PINNED[model].sha256:
            raise InputError(
                f"'{path.resolve()}' has the wrong checksum, so it is damaged or is not {model}: "
                f"remove it, or {_by_hand(model)}"
            )
    return {name: weight.clone() for name, weight in load_file(path).items()}  # not tied to it


def _downloaded(model: str) -> Path:
    without_telemetry()
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, _FILE, revision=PINNED[model].revision))
    except Exception as error:  # the hub's own errors, and those of its transports
        cause = first_problem(error.__cause__ or error)
        raise InputError(
            f"this encoder is built on {model}, which can't be downloaded ({cause}): connect to "
            f"the internet once, or {_by_hand(model)}"
        ) from error


def _by_hand(model: str) -> str:
    address = f"https://huggingface.co/{model}/resolve/{PINNED[model].revision}/{_FILE}"
    return f"save {address} in a folder, and give that folder as `backbone`"


def without_telemetry() -> None:
    """Hugging Face's libraries read this when they are first imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
