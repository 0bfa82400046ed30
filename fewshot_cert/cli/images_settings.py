"""The settings for certifying a user's own images."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from fewshot_cert.cli.settings import (
    ArithmeticSettings,
    CertificateSettings,
    CertifySettings,
    Channels,
    Count,
    EncoderSettings,
    PathText,
    Place,
    Positive,
    Seed,
    SupportDraws,
    listed,
)
from fewshot_cert.errors import InputError
from fewshot_cert.images.reader import Frame
from fewshot_cert.reporting.formats import ANALYSES
from fewshot_cert.smoothing.certifiers import certifier_for
from fewshot_cert.smoothing.heads import head_named

# A benchmark's other settings have values even when nobody has set them, so they are passed over.
_UNSET_BY_DEFAULT = ("dataset", "method", "ways", "shots", "sampler", "pool", *ANALYSES)


class ImagesSettings(CertificateSettings, ArithmeticSettings):
    checkpoint: PathText | None
    backbone: Place | None
    encoder: EncoderSettings | None = None
    support: Place | None
    images: Annotated[list[Place], BeforeValidator(listed), Field(min_length=1)]
    image_size: Count
    channels: Channels
    frame: Frame
    head: str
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
        unused = CertifySettings.model_fields.keys() - cls.model_fields.keys()
        settings = super().checked({k: v for k, v in config.items() if k not in unused})
        if len(set(settings.certifier)) > 1:
            raise InputError(
                "`images` take one `certifier`, since the best of several is wrong more often "
                "than α: choose one, such as certifier=median"
            )
        head_named(settings.head)
        certifier_for(bound=settings.bound).plan(settings.goal())
        return settings

    @property
    def bound(self) -> str:
        return self.certifier[0]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.image_size, self.image_size
