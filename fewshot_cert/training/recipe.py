"""The choices that shape training. `conf/train.yaml` and `conf/method/` explain each."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator
from torch import Tensor

from fewshot_cert.defaults import configured
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.heads import Head, head_named
from fewshot_cert.validation import Count, Natural, NotNegative, Options, Positive

_TRAIN, _RECIPE = configured("train"), configured("train")["recipe"]
_TUNING, _MAML = configured("method/finetune"), configured("method/maml")


class Refinements(Options):
    """The `recipe.` keys. Their defaults add nothing to plain episodic training."""

    ways: Annotated[Count, Field(ge=2)] | None = _RECIPE["ways"]
    pretrain_epochs: Natural = _RECIPE["pretrain_epochs"]
    pretrain_scale: Positive = _RECIPE["pretrain_scale"]
    pretrain_batch: Count | None = _RECIPE["pretrain_batch"]
    turns: Annotated[float, Field(ge=0, le=0.75)] = _RECIPE["turns"]
    early_epochs: Natural = _RECIPE["early_epochs"]
    averaging: Annotated[float, Field(ge=0, lt=1)] = _RECIPE["averaging"]
    muon: bool = _RECIPE["muon"]
    warmup: Natural = _RECIPE["warmup"]
    crop: Annotated[float, Field(ge=0, le=0.5)] = _RECIPE["crop"]
    flip: bool = _RECIPE["flip"]
    zoom: Annotated[float, Field(ge=0, lt=1)] = _RECIPE["zoom"]
    jitter: Annotated[float, Field(ge=0, lt=1)] = _RECIPE["jitter"]
    copies: Count = _RECIPE["copies"]
    consistency: NotNegative = _RECIPE["consistency"]
    alignment: NotNegative = _RECIPE["alignment"]
    hinge: NotNegative = _RECIPE["hinge"]
    adversarial_radius: NotNegative = _RECIPE["adversarial_radius"]
    adversarial_steps: Count = _RECIPE["adversarial_steps"]

    @model_validator(mode="after")
    def _has_copies(self) -> Self:
        for loss in ("consistency", "alignment", "hinge"):
            if getattr(self, loss) and self.copies == 1:
                raise InputError(f"`{loss}` needs recipe.copies=2 or more")
        return self


class Recipe(Refinements):
    """All that a `FewShotModule` is told. `sigma` is the noise of training.

    A `loss` takes the place of the cross-entropy. It gets `Scores` and the queries' classes.
    """

    head: Annotated[Head, BeforeValidator(head_named)] = head_named(_TRAIN["head"])
    loss: Callable[..., Tensor] | None = None
    sigma: NotNegative = _TRAIN["sigma"]
    noise_probability: Annotated[float, Field(ge=0, le=1)] = _TRAIN["noise_probability"]
    learning_rate: Positive = _TRAIN["learning_rate"]
    temperature: Positive = 1.0
    seed: Natural = configured("common")["seed"]


class Method(Options):
    """The `method.` keys, of all the methods."""

    name: Literal["protonet", "maml", "finetune"] = "protonet"
    adapt: Literal["all", "last_layer"] = _MAML["adapt"]
    steps: Count = _MAML["steps"]
    learning_rate: Positive = _MAML["learning_rate"]
    first_order: bool = _MAML["first_order"]
    batch_size: Count = _TUNING["batch_size"]
    rank: Natural = _TUNING["rank"]
    denoiser: Natural = _TUNING["denoiser"]
    views: bool = _TUNING["views"]
    vary_sigma: bool = _TUNING["vary_sigma"]
    patch_loss: NotNegative = _TUNING["patch_loss"]
    pixel_loss: NotNegative = _TUNING["pixel_loss"]
