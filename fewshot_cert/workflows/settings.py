"""The settings of a run, checked before any work."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from hydra.utils import get_object
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    field_validator,
)
from torch import nn

from fewshot_cert.data.learn2learn import import_learn2learn
from fewshot_cert.data.store import default_data_root
from fewshot_cert.encoders.architectures import OWN
from fewshot_cert.encoders.checkpoint import SupportDraws
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import Frame
from fewshot_cert.inference.precision import Precision
from fewshot_cert.protocol.protocol import Budget, Protocol, Trimming
from fewshot_cert.reporting.formats import ANALYSES
from fewshot_cert.smoothing.certifiers.base import Certifier
from fewshot_cert.smoothing.heads import head_named
from fewshot_cert.smoothing.rejection import Threshold
from fewshot_cert.training.recipe import Method, Refinements
from fewshot_cert.validation import (
    Count,
    NotNegative,
    Positive,
    Probability,
    Strict,
    first_problem,
    listed,
    part_name,
)

if TYPE_CHECKING:
    from fewshot_cert.training.maml import Maml

_EASIEST_THRESHOLD = -1 + 1e-6
# A benchmark's other settings have values even when nobody has set them, so they are passed over.
_UNSET_BY_DEFAULT = ("dataset", "method", "ways", "shots", "sampler", "pool", *ANALYSES)


def _text(value: object) -> object:
    """Hydra reads a folder named 2024 as a number."""
    return str(value) if type(value) in (int, float) else value


PathText = Annotated[str, BeforeValidator(_text)]
Place = Annotated[PathText, Field(min_length=1)]  # an empty one would be the working folder
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Channels = Literal[1, 3]


def why_not_made(target: str, error: BaseException) -> str:
    """The error of the user's own code, which Hydra wraps in guesses of its own."""
    while error.__cause__ and re.match(r"Error (loading|locating|in call)", str(error)):
        error = error.__cause__
    missing = isinstance(error, ModuleNotFoundError) and target.startswith(f"{error.name}.")
    hint = "; set PYTHONPATH to its module's folder" * missing
    return f"({type(error).__name__}: {first_problem(error)}){hint}"


def _own_part(value: object) -> object:
    """What `_target_` names: an instance of that class, or that function with these arguments.

    Only the user's config is ever read by this, and never a file's settings.
    """
    if isinstance(value, list):
        return list(map(_own_part, value))
    if not (isinstance(value, dict) and "_target_" in value):
        return value
    target, arguments = value["_target_"], {k: v for k, v in value.items() if k != "_target_"}
    try:
        found = get_object(target)
        return found(**arguments) if isinstance(found, type) else partial(found, **arguments)
    except Exception as error:  # the user's code
        raise InputError(f"can't make {target} {why_not_made(str(target), error)}") from error


OwnPart = Annotated[Any, BeforeValidator(_own_part), PlainSerializer(lambda p: p and part_name(p))]


class _Certificates(Budget):
    @field_validator("certifier", mode="before")
    @classmethod
    def _with_own_bounds(cls, value: object) -> object:
        return _own_part(value)


class DatasetSettings(Strict):
    name: str
    image_size: Count
    channels: Channels
    epochs: Count
    temperature: Positive | None = None
    flip: bool | None = None
    pixel_deviation: Positive | None = None
    split: str | None = None
    download: bool = True
    path: PathText | None = None
    source: str | None = None
    options: dict[str, Any] = {}

    @property
    def is_own(self) -> bool:
        """Whether its images, and so their names, may be private."""
        return self.name in ("folder", "learn2learn")


class EncoderSettings(Strict):
    model_config = ConfigDict(extra="allow")  # the arguments of its class

    name: str
    weights: PathText | None = None
    module: nn.Module | None = Field(None, exclude=True)  # from Python

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def is_trained(self) -> bool:
        """A user's own class may load its weights itself."""
        return bool(self.weights) or self.name in (OWN, HuggingFace.name)


class _HubModel(Strict):
    model: PathText
    resolution: Count | None


class PretrainedSettings(Strict):
    encoder: _HubModel


class LoggerSettings(Strict):
    name: Literal["wandb", "csv"]
    project: PathText = "fewshot_cert"
    entity: PathText | None = None
    images: bool = False
    names: bool = False


class ValidationSettings(_Certificates):
    queries: Count
    monitor: str | None
    images: Place | None = Field(exclude=True)  # a private name, so never recorded


class ArithmeticSettings(Strict):
    precision: Precision | None
    compile: bool


class RunSettings(_Certificates, ArithmeticSettings, Trimming):
    """What both commands have."""

    dataset: DatasetSettings
    queries: Count
    sampler: Literal["builtin", "learn2learn"]
    method: Method
    data_root: PathText | None
    image_size: Count
    ways: Annotated[Count, Field(ge=2)]
    shots: Count
    head: OwnPart
    support_draws: SupportDraws
    sigma: Positive
    seed: Seed
    trainer: dict[str, Any]
    logger: LoggerSettings
    split: Literal["test", "val"]
    one_alphabet: bool
    pool: Count | None
    cache: bool
    output_dir: PathText

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.dataset.channels, self.image_size, self.image_size

    @property
    def data_folder(self) -> Path:
        return Path(self.data_root or default_data_root()).expanduser().resolve()

    def protocol(self, budget: Budget) -> Protocol:
        if self.dataset.path and self.dataset.name != "folder":
            raise InputError("`dataset.path` is for dataset=folder: set `data_root` instead")
        if self.pool and self.sampler == "learn2learn":
            raise InputError("learn2learn's sampler can't keep to a `pool`: use sampler=builtin")
        if self.one_alphabet and (self.pool or self.sampler == "learn2learn"):
            raise InputError("`one_alphabet` can't go with a `pool` or learn2learn's sampler")
        head, stopping = head_named(self.head), budget.stopping()
        protocol = Protocol(
            budget.episodes,
            head,
            budget.certifiers,
            stopping,
            self.sigma,
            self.seed,
            support_draws=self.support_draws,
            trimming=self.for_head(self.head, self.shots),
        )
        protocol.require_reachable(ways=self.ways, threshold=_EASIEST_THRESHOLD)
        return self._with_maml(protocol) if self.method.name == "maml" else protocol

    @property
    def maml(self) -> "Maml":
        from fewshot_cert.training.maml import Maml  # it brings Lightning in

        import_learn2learn()
        return Maml(self.method.steps, self.method.learning_rate, self.method.first_order)

    def _with_maml(self, protocol: Protocol) -> Protocol:
        if self.head != "prototype":
            raise InputError(f"MAML fits its own last layer, so `head={self.head}` can't apply")
        if self.support_draws:
            raise InputError("MAML adapts to supports without noise: leave out `support_draws`")
        if self.method.adapt == "all":
            if self.precision not in (None, "float32"):
                raise InputError("MAML adapts the encoder in float32: leave out `precision`")
            return replace(protocol, adaptation=self.maml.whole_network)
        return replace(protocol, head=self.maml.last_layer)

    @classmethod
    def possible(cls, configs: Iterable[Mapping[str, Any]]) -> list[Self]:
        """Those of other jobs' configs that pass the checks."""
        passed = []
        for config in configs:
            with suppress(InputError):
                passed.append(cls.checked(config))
        return passed

    def recorded(self) -> dict[str, Any]:
        """Plain values, with the data's place spelled out."""
        values: dict[str, Any] = self.model_dump() | {"data_root": str(self.data_folder)}
        if self.dataset.path:
            values["dataset"]["path"] = str(Path(self.dataset.path).expanduser().resolve())
        return values


class TrainSettings(RunSettings):
    recipe: Refinements
    encoder: EncoderSettings
    images: Place | None = Field(exclude=True)  # a private name, so never recorded
    loss: OwnPart
    train_episodes: Count
    train_queries: Count
    train_sigma: NotNegative
    noise_probability: Annotated[float, Field(ge=0, le=1)]
    learning_rate: Positive
    temperature: Positive
    validation: ValidationSettings


class CertifySettings(RunSettings):
    encoder: EncoderSettings | None = None
    checkpoint: PathText | None
    backbone: Place | None = Field(exclude=True)  # its content is pinned
    # Each is there if `analysis` names it.
    attacks: dict[str, Any] | None = None
    audit: dict[str, Any] | None = None
    randomized: dict[str, Any] | None = None


class ImagesSettings(_Certificates, ArithmeticSettings, Trimming):
    episodes: Count = Field(1, exclude=True)
    checkpoint: PathText | None
    backbone: Place | None
    encoder: EncoderSettings | None = None
    support: Place | None
    images: Annotated[list[Place], BeforeValidator(listed), Field(min_length=1)] | None
    reject: bool | Threshold | None
    impostors: Place | None
    false_accept: Probability
    save: Place | None
    replace_classes: bool
    json_lines: bool = Field(validation_alias="json")
    image_size: Count
    channels: Channels
    frame: Frame
    head: OwnPart
    support_draws: SupportDraws
    sigma: Positive
    seed: Seed | None
    trainer: dict[str, Any]
    output_dir: PathText

    @classmethod
    def checked(cls, config: Any) -> Self:
        for key in _UNSET_BY_DEFAULT:
            if config.get(key) is not None:
                raise InputError(f"`{key}` has no meaning with `images`: leave it out")
        unused = {"episodes", *CertifySettings.model_fields.keys() - cls.model_fields.keys()}
        settings = super().checked({k: v for k, v in config.items() if k not in unused})
        if len(settings.certifiers) > 1:
            raise InputError(
                "`images` take one `certifier`, since the best of several is wrong more often "
                "than α: choose one, such as certifier=median"
            )
        if settings.support:
            head_named(settings.head)
        settings.stopping()
        if settings.impostors and (settings.reject is not None or settings.poisoned):
            raise InputError(
                "`impostors` set the threshold from the supports as they are, and can't go with "
                "`reject` or `poisoned`: calibrate first, and then give that threshold as `reject`"
            )
        return settings

    @property
    def shows_progress(self) -> bool:
        return self.trainer.get("enable_progress_bar") is not False

    @property
    def bound(self) -> Certifier:
        return self.certifier[0]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.image_size, self.image_size
