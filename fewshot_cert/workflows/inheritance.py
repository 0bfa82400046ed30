"""What `certify.py` takes from the checkpoint, for each setting that the user leaves out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from fewshot_cert.defaults import configured
from fewshot_cert.encoders.checkpoint import Checkpoint, Defaults
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import DEFAULT_FRAME, Frame
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.saved import SavedState
from fewshot_cert.training.recipe import Method
from fewshot_cert.validation import Count, Partial
from fewshot_cert.workflows.settings import Channels, DatasetSettings

_ON_A_BENCHMARK = {key: configured("common")[key] for key in ("seed", "certifier")}
_ONLY_FOR_IMAGES = (
    *("images", "support", "channels", "frame", "reject", "impostors", "false_accept", "save"),
    *("replace_classes", "json"),
)


class _Saved(Partial, SavedState):
    """For the defaults of what an earlier format leaves out."""


class Trained(Defaults):
    """All that is read from a file, which so can't name an encoder's class.

    The defaults are for an encoder that `train.py` didn't make.
    """

    channels: Channels | None = None
    image_size: Count | None = None
    bound: str = certifier_for().bound
    frame: Frame = DEFAULT_FRAME
    ways: Count = configured("train")["ways"]
    shots: Count = configured("train")["shots"]
    method: Method = Method()
    sampler: str = configured("train")["sampler"]
    dataset: DatasetSettings | None = None
    data_root: str | None = None
    data: str | None = None  # the title of the training data
    noise_probability: float | None = None
    train_sigma: float | None = None
    classes: dict[str, str] = Field(default_factory=dict)  # the split of each
    class_samples: dict[str, list[str]] = Field(default_factory=dict)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Trained":
        try:
            saved: Any = (
                _Saved.checked(checkpoint.classifier.header) if checkpoint.classifier else {}
            )
            return cls.checked(checkpoint.settings | dict(saved) | checkpoint.architecture)
        except InputError as error:
            raise InputError(f"the command can't use this checkpoint: its {error}") from error


def for_images(config: Mapping[str, Any], trained: Trained) -> dict[str, Any]:
    inherited = trained.model_dump(include={"image_size", "frame", *Defaults.model_fields})
    others = {"certifier": trained.bound, "channels": trained.channels or 3}
    completed = _filled(config, inherited | others)
    if completed["image_size"] is None:
        raise InputError("the checkpoint records no square image size: add image_size=…")
    return completed


def for_a_benchmark(config: Mapping[str, Any], trained: Trained) -> dict[str, Any]:
    for key in _ONLY_FOR_IMAGES:
        if config[key] != configured("certify")[key]:
            raise InputError(f"`{key}` needs something to classify: add images=…")
    if "name" not in (changes := config.get("dataset") or {}):
        if trained.dataset is None:
            raise InputError("add images=… to certify your own, or dataset=… for a benchmark")
        if trained.dataset.source is not None:
            raise InputError(
                "a checkpoint may not choose code to run: if you trust it, add "
                f"dataset=learn2learn dataset.source={trained.dataset.source}"
            )
        config = {**config, "dataset": trained.dataset.model_dump() | changes}
    inherited = {
        "image_size",
        "ways",
        "shots",
        "method",
        "sampler",
        *Defaults.model_fields,
    }
    completed = _filled(config, trained.model_dump(include=inherited) | _ON_A_BENCHMARK)
    dataset = completed["dataset"]
    completed["dataset"] = dataset | {"channels": trained.channels or dataset["channels"]}
    place = _data_root(trained, dataset["name"])
    completed = _filled(completed, {"image_size": dataset["image_size"], "data_root": place})
    return {key: value for key, value in completed.items() if key not in _ONLY_FOR_IMAGES}


def _data_root(trained: Trained, name: str) -> str | None:
    """Where the training data were, if this data set is there."""
    if not (trained.dataset and trained.data_root):
        return None
    root = Path(trained.data_root)
    return str(root) if (root if name == trained.dataset.name else root / name).is_dir() else None


def _filled(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    return {**config, **{key: value for key, value in values.items() if config.get(key) is None}}
