"""The commands' settings, checked before any work."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fewshot_cert.data.learn2learn import import_learn2learn
from fewshot_cert.data.locations import default_data_root
from fewshot_cert.encoders.architectures import OWN
from fewshot_cert.encoders.defaults import MOST_SUPPORT_DRAWS
from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.encoders.precision import Precision
from fewshot_cert.encoders.validation import complaint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.protocol import Protocol
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.goal import Goal
from fewshot_cert.smoothing.heads import head_named

if TYPE_CHECKING:
    from fewshot_cert.training.maml import Maml

_EASIEST_THRESHOLD = -1 + 1e-6


def listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def whole(value: object) -> object:
    """Lets people write 1e5."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _text(value: object) -> object:
    """Hydra reads a folder named 2024 as a number."""
    return str(value) if type(value) in (int, float) else value


Count = Annotated[int, BeforeValidator(whole), Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
PathText = Annotated[str, BeforeValidator(_text)]
Place = Annotated[PathText, Field(min_length=1)]  # an empty one would be the working folder
Natural = Annotated[int, Field(ge=0)]
SupportDraws = Annotated[Natural, Field(le=MOST_SUPPORT_DRAWS)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Channels = Literal[1, 3]


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, config: object) -> Self:
        try:
            return cls.model_validate(config)
        except ValidationError as error:
            raise InputError(complaint(error)) from error

    @classmethod
    def possible(cls, configs: Iterable[Mapping[str, Any]]) -> list[Self]:
        """Those of other jobs' configs that pass the checks."""
        passed = []
        for config in configs:
            with suppress(InputError):
                passed.append(cls.checked(config))
        return passed


class PartialSettings(_Settings):
    """Some keys of a mapping that has others too."""

    model_config = ConfigDict(extra="ignore")


class DatasetSettings(_Settings):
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


class MethodSettings(_Settings):
    name: Literal["protonet", "maml", "finetune"]
    batch_size: Count = 16
    adapt: Literal["all", "last_layer"] = "all"
    steps: Count = 5
    learning_rate: Positive = 0.1
    first_order: bool = False
    rank: Natural = 0
    denoiser: Natural = 0
    views: bool = False
    vary_sigma: bool = False
    patch_loss: NotNegative = 0.0
    pixel_loss: NotNegative = 0.0


class EncoderSettings(_Settings):
    model_config = ConfigDict(extra="allow")  # the arguments of its class

    name: str
    weights: PathText | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def is_trained(self) -> bool:
        """A user's own class may load its weights itself."""
        return bool(self.weights) or self.name in (OWN, HuggingFace.name)


class _HubModel(_Settings):
    model: PathText
    resolution: Count | None


class PretrainedSettings(_Settings):
    encoder: _HubModel


class LoggerSettings(_Settings):
    name: Literal["wandb", "csv"]
    project: PathText = "fewshot_cert"
    entity: PathText | None = None
    images: bool = False
    names: bool = False


class CertificateSettings(_Settings):
    certifier: Annotated[list[str], BeforeValidator(listed), Field(min_length=1)]
    alpha: Annotated[float, Field(gt=0, lt=1)]
    n: Count
    radius: Annotated[list[float], BeforeValidator(listed)] | None
    max_samples: Count | None
    tolerance: NotNegative

    def goal(self) -> Goal:
        given = self.model_dump(include={"alpha", "radius", "max_samples", "tolerance"})
        return Goal.to_certify(n=self.n if self.radius is None else None, **given)


class BudgetSettings(CertificateSettings):
    """How much is certified, and how."""

    episodes: Count
    queries: Count


class ValidationSettings(BudgetSettings):
    monitor: str | None
    images: Place | None = Field(exclude=True)  # a private name, so never recorded


class ArithmeticSettings(_Settings):
    precision: Precision | None
    compile: bool


class RunSettings(BudgetSettings, ArithmeticSettings):
    """What both commands have."""

    dataset: DatasetSettings
    sampler: Literal["builtin", "learn2learn"]
    method: MethodSettings
    data_root: PathText | None
    image_size: Count
    ways: Annotated[Count, Field(ge=2)]
    shots: Count
    head: str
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
    def data_folder(self) -> Path:
        return Path(self.data_root or default_data_root()).expanduser().resolve()

    def protocol(self, budget: BudgetSettings) -> Protocol:
        if self.dataset.path and self.dataset.name != "folder":
            raise InputError("`dataset.path` is for dataset=folder: set `data_root` instead")
        if self.pool and self.sampler == "learn2learn":
            raise InputError("learn2learn's sampler can't keep to a `pool`: use sampler=builtin")
        if self.one_alphabet and (self.pool or self.sampler == "learn2learn"):
            raise InputError("`one_alphabet` can't go with a `pool` or learn2learn's sampler")
        goal = budget.goal()
        certifiers = tuple(certifier_for(bound=name) for name in dict.fromkeys(budget.certifier))
        protocol = Protocol(
            budget.episodes,
            head_named(self.head),
            certifiers,
            goal,
            self.sigma,
            self.seed,
            support_draws=self.support_draws,
        )
        for certifier in certifiers:
            certifier.plan(goal)  # refuses a budget that the bound can't work with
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

    def recorded(self) -> dict[str, Any]:
        """Plain values, with the data's place spelled out."""
        values: dict[str, Any] = self.model_dump() | {"data_root": str(self.data_folder)}
        if self.dataset.path:
            values["dataset"]["path"] = str(Path(self.dataset.path).expanduser().resolve())
        return values


class RecipeSettings(_Settings):
    ways: Annotated[Count, Field(ge=2)] | None
    pretrain_epochs: Natural
    pretrain_scale: Positive
    averaging: Annotated[float, Field(ge=0, lt=1)]
    muon: bool
    warmup: Natural
    crop: Annotated[float, Field(ge=0, le=0.5)]
    flip: bool
    copies: Count
    consistency: NotNegative
    alignment: NotNegative
    hinge: NotNegative
    adversarial_radius: NotNegative
    adversarial_steps: Count

    @property
    def of_a_step(self) -> dict[str, Any]:
        return self.model_dump(exclude={"ways", "pretrain_epochs", "averaging"})


class TrainSettings(RunSettings):
    recipe: RecipeSettings
    encoder: EncoderSettings
    images: Place | None = Field(exclude=True)  # a private name, so never recorded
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
