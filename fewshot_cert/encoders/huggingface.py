"""A pretrained `transformers` network as an encoder: built from a description, or fetched."""

import math
import os
from types import ModuleType
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, Field, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional

from fewshot_cert.encoders.denoiser import Denoiser
from fewshot_cert.encoders.networks import Backbone
from fewshot_cert.encoders.resized import Resize
from fewshot_cert.encoders.shipped import PINNED, without_telemetry
from fewshot_cert.encoders.weights import fill
from fewshot_cert.errors import InputError
from fewshot_cert.validation import first_problem

_MOST_PATCHES_A_SIDE = 128

_Depth = Annotated[int, Field(ge=1, le=128)]
_Size = Annotated[int, Field(ge=1, le=2**16)]


class NetworkConfig(BaseModel):
    """The part of a model's config that says what it computes.

    The rest is dropped, since some of its keys make `transformers` fetch or import code.
    """

    model_type: Literal["dinov2", "dinov2_with_registers", "vit", "resnet"]
    num_channels: Literal[1, 3] = 3
    hidden_act: Literal["gelu", "gelu_new", "quick_gelu", "relu", "silu"] | None = None
    # Vision transformers
    hidden_size: _Size | None = None
    intermediate_size: _Size | None = None
    mlp_ratio: _Size | None = None
    num_hidden_layers: _Depth | None = None
    num_attention_heads: _Depth | None = None
    num_register_tokens: Annotated[int, Field(ge=0, le=128)] | None = None
    image_size: _Size | None = None
    patch_size: _Size | None = None
    layer_norm_eps: float | None = None
    qkv_bias: bool | None = None
    use_swiglu_ffn: bool | None = None
    use_mask_token: bool | None = None
    # ResNets
    embedding_size: _Size | None = None
    hidden_sizes: Annotated[list[_Size], Field(max_length=8)] | None = None
    depths: Annotated[list[_Depth], Field(max_length=8)] | None = None
    layer_type: Literal["basic", "bottleneck"] | None = None
    downsample_in_first_stage: bool | None = None
    downsample_in_bottleneck: bool | None = None


class HuggingFace(Backbone):
    """Resizes to `resolution`, normalises, and takes the class token or the pooled features.

    `denoiser` is the width of a `Denoiser` that comes before all that, or 0 for none.
    """

    name = "huggingface"
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        *,
        channels: int,
        image_size: int,
        resolution: int,
        config: dict[str, Any],
        denoiser: int = 0,
    ) -> None:
        known = NetworkConfig.model_validate(config)
        config = known.model_dump(exclude_none=True)
        super().__init__(
            channels=channels, image_size=image_size, resolution=resolution, config=config
        )
        if channels not in (1, known.num_channels):
            raise InputError(f"this backbone takes {known.num_channels} channels, not {channels}")
        patch = known.patch_size
        if patch and (resolution % patch or resolution > patch * _MOST_PATCHES_A_SIDE):
            raise InputError(
                f"`resolution` must be a multiple of the backbone's patch size, {patch}, and at "
                f"most {_MOST_PATCHES_A_SIDE} patches; got {resolution}"
            )
        shape = (channels, resolution, resolution)
        self.resize = nn.Identity() if resolution == image_size else Resize(shape)
        self.register_buffer("mean", torch.zeros(known.num_channels, 1, 1))
        self.register_buffer("std", torch.ones(known.num_channels, 1, 1))
        transformers, is_vit = import_transformers(), known.model_type == "vit"
        self.network = transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(**config),
            **({"add_pooling_layer": False} if is_vit else {}),
        )
        for name, weight in self.network.named_parameters():
            weight.requires_grad_("mask_token" not in name)  # unused, which DDP would refuse
        self._options = {"interpolate_pos_encoding": True} if is_vit else {}
        if denoiser:
            self.add_denoiser(denoiser)

    def add_denoiser(self, width: int) -> None:
        """Put an untrained denoiser in front, which leaves the embeddings as they are."""
        channels, side, _ = self.input_shape
        self.denoiser = Denoiser(channels=channels, image_size=side, width=width)
        self.architecture["denoiser"] = width

    def forward(self, images: Tensor) -> Tensor:
        return functional.normalize(self.tokens(self.denoised(images))[:, 0], dim=1)

    def denoised(self, images: Tensor) -> Tensor:
        return self.denoiser(images) if "denoiser" in self.architecture else images

    def tokens(self, images: Tensor) -> Tensor:
        """(N, T, D): the whole image's vector and then, from a transformer, those of its parts."""
        network = self.network
        pixels = (self.resize(images) - self.mean) / self.std  # grey is spread over the channels
        if network.config.model_type != "resnet":
            return network(pixels, **self._options).last_hidden_state
        # Its own `forward` checks shapes, which would keep it from being traced and rewritten.
        for part in (network.embedder.embedder, network.embedder.pooler, *network.encoder.stages):
            pixels = part(pixels)
        return pixels.mean(dim=(2, 3))[:, None]


def import_transformers() -> ModuleType:
    without_telemetry()
    import transformers  # takes seconds, which other encoders needn't wait

    return transformers


def pretrained_encoder(
    model: str | os.PathLike[str],
    *,
    image_size: int,
    channels: int = 3,
    resolution: int | None = None,
) -> HuggingFace:
    """A model from the Hugging Face hub or a folder, as an encoder of images in [0, 1].

    Args:
        model: the name or folder of a DINOv2, ViT or ResNet with safetensors weights.
        image_size: the side at which noise is added.
        channels: 3 for colour or 1 for grey.
        resolution: the side that the noisy image is resized to for the network. By default it is
            `image_size`, rounded up to whole patches.

    Returns:
        A module in eval mode, which does its own normalising.

    Example:
        >>> pretrained_encoder("my_vit", image_size=32).input_shape
        (3, 32, 32)
    """
    transformers, model = import_transformers(), os.fspath(model)
    pin = {"revision": PINNED[model].revision} if model in PINNED else {}
    try:
        found, _ = transformers.PreTrainedConfig.get_config_dict(model, **pin)
        if found:  # before the weights are fetched
            NetworkConfig.model_validate(found)
        preprocessing, _ = transformers.ImageProcessingMixin.get_image_processor_dict(model, **pin)
        network = transformers.AutoModel.from_pretrained(
            model, dtype=torch.float32, use_safetensors=True, trust_remote_code=False, **pin
        )
    except ValidationError as error:
        raise InputError(
            f"'{model}' is not a supported backbone ({first_problem(error)}): wrap it in a class "
            "of your own"
        ) from error
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"can't load the model '{model}': check its name and the network, or give a folder "
            f"that holds it ({first_problem(error)})"
        ) from error
    config = network.config.to_dict()
    patch = config.get("patch_size", 1)
    with torch.device("meta"):
        encoder = HuggingFace(
            channels=channels,
            image_size=image_size,
            resolution=patch * math.ceil(image_size / patch) if resolution is None else resolution,
            config=config,
        )
    weights = network.state_dict(prefix="network.")
    normalises = preprocessing.get("do_normalize", True)
    for name, neutral in (("mean", 0.0), ("std", 1.0)):
        if normalises and f"image_{name}" not in preprocessing:
            raise InputError(f"the preprocessor_config.json of '{model}' has no `image_{name}`")
        values = torch.tensor(preprocessing[f"image_{name}"] if normalises else neutral).float()
        weights[name] = values.reshape(-1, 1, 1).expand_as(encoder.mean)
    wanted = encoder.state_dict()  # has no pooler
    fill(encoder, {k: v.clone() for k, v in weights.items() if k in wanted}, source=model)
    return encoder.eval()
