"""Tiny Hugging Face models with random weights, which need no download."""

import json

import torch

from fewshot_cert.encoders.huggingface import import_transformers

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SIGNED = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
_TRANSFORMER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 16,
    "patch_size": 8,
    "initializer_range": 0.2,
}
FAMILIES = {
    "dinov2": _TRANSFORMER,
    "dinov2_with_registers": _TRANSFORMER,
    "vit": _TRANSFORMER | {"intermediate_size": 16},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 32], "depths": [1, 1]},
}


def tiny_backbone(folder, family, statistics=IMAGENET):
    transformers = import_transformers()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
    network = transformers.AutoModel.from_config(config).eval()
    network.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(statistics))
    return network
