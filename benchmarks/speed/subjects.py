"""The encoders and images that are timed. Weights and patterns are random."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from fewshot_cert.encoders.huggingface import HuggingFace
from fewshot_cert.encoders.networks import Conv4, ResNet6, ResNet12

SIGMA, WAYS = 0.25, 5
_BACKBONES = {
    "ResNet-18": {
        "model_type": "resnet",
        "layer_type": "basic",
        "depths": [2, 2, 2, 2],
        "hidden_sizes": [64, 128, 256, 512],
    },
    "ViT-S/14": {
        "model_type": "dinov2",
        "hidden_size": 384,
        "num_attention_heads": 6,
        "patch_size": 14,
    },
}


def patterns(count: int, side: int) -> Tensor:
    coarse = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    return functional.interpolate(coarse, side, mode="bilinear")


def encoder_named(name: str, side: int) -> nn.Module:
    torch.manual_seed(0)
    if name in _BACKBONES:
        return HuggingFace(channels=3, image_size=side, resolution=side, config=_BACKBONES[name])
    kind = {"Conv-4": Conv4, "ResNet-6": ResNet6, "ResNet-12": ResNet12}[name]
    return kind(channels=3, image_size=side)


def as_in_textbooks(encoder: nn.Module) -> nn.Module:
    """Our Conv-4 pools before ReLU. The one that users bring does it the other way round."""
    for block in encoder.blocks if isinstance(encoder, Conv4) else ():
        block[2], block[3] = nn.ReLU(), block[2]
    return encoder


def discerning(side: int, name: str = "Conv-4") -> nn.Module:
    """With BatchNorm fitted, so that it tells the patterns apart under noise."""
    encoder, images = encoder_named(name, side), patterns(64, side)
    update_bn([images + SIGMA * torch.randn_like(images)], encoder)
    return encoder.eval()
