"""Fetching a pretrained backbone, by the name that the user gives."""

import math
import os

import torch
from pydantic import ValidationError
from safetensors import SafetensorError

from fewshot_cert.encoders.huggingface import HuggingFace, NetworkConfig, import_transformers
from fewshot_cert.encoders.pinned import PINNED
from fewshot_cert.encoders.validation import first_problem
from fewshot_cert.encoders.weights import fill
from fewshot_cert.errors import InputError


def pretrained_encoder(
    model: str | os.PathLike[str],
    *,
    image_size: int,
    channels: int = 3,
    resolution: int | None = None,
) -> HuggingFace:
    """A model from the Hugging Face hub or a folder, as an encoder of images in [0, 1].

    Noise is added at `image_size`. The network sees the noisy image resized to `resolution`: by
    default `image_size`, rounded up to whole patches.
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
