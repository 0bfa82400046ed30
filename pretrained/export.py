"""Make one of the shipped files from a training run's checkpoint.

python -m pretrained.export CHECKPOINT "python train.py dataset=… experiment=robust"
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fewshot_cert.encoders.checkpoint import (
    ADAPTER,
    Background,
    defaults_of,
    load_encoder,
    read_checkpoint,
    write_adapter,
    write_checkpoint,
)
from fewshot_cert.encoders.tensor_files import read_tensor_file
from fewshot_cert.images.files import image_files
from fewshot_cert.images.reader import read_image
from fewshot_cert.smoothing.sampler import Sampler

TERMS = {
    "cifar_fs": "CIFAR-100 (Krizhevsky 2009), split by Bertinetto et al. (2019). It states no "
    "licence, and asks that its report be cited.",
    "mini_imagenet": "ImageNet, split by Ravi and Larochelle (2017). For non-commercial research "
    "and education only.",
    "omniglot": "Omniglot (Lake et al. 2015), under the MIT licence.",
    "photos": "Built on DINOv2-small (Oquab et al. 2023), under Apache 2.0. Trained on drawn "
    "patterns, and on the development set of the NIPS 2017 adversarial competition: 1,000 photos "
    "under CC BY 2.0, credited in pretrained/photos_credits.csv. Commercial use is allowed.",
}
BACKBONE = "facebook/dinov2-small"
BACKGROUND_PHOTOS = 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("command", help="the one that trained it")
    parser.add_argument("--image-size", type=int, help="of `photos`, if it was trained at another")
    parser.add_argument("--photos", type=Path, help="for `photos`: the folder that it trained on")
    options = parser.parse_args()
    checkpoint = read_checkpoint(options.checkpoint)
    dataset, encoder = checkpoint.settings["dataset"], checkpoint.settings["encoder"]
    name = dataset["name"] if dataset else "photos"
    encoder = encoder | {"weights": None} | ({} if dataset else {"model": BACKBONE})  # no paths
    facts = {"data_root": None, "encoder": encoder, "command": options.command}
    settings = checkpoint.settings | facts | {"terms": TERMS[name]}
    path = Path(__file__).with_name(f"{name}.safetensors")
    if dataset:
        write_checkpoint(path, checkpoint.encoder, settings=settings)
    else:
        factors = read_tensor_file(options.checkpoint).under(ADAPTER)
        side = options.image_size or checkpoint.architecture["image_size"]
        architecture = checkpoint.architecture | {"image_size": side, "resolution": side}
        shipped = replace(
            checkpoint, architecture=architecture, settings=settings | {"precision": "auto"}
        )
        write_adapter(path, shipped, factors, backbone=BACKBONE)
        known = background(load_encoder(path), options.photos)
        write_adapter(path, shipped, factors, backbone=BACKBONE, background=known)


def background(encoder: nn.Module, folder: Path) -> Background:
    """One noisy embedding of each of some photos, and the mean of three of each blank frame."""
    sampler, side = Sampler(encoder, defaults_of(encoder).sigma), encoder.input_shape[1]
    photos = [read_image(file, size=side) for file in image_files(folder)[:BACKGROUND_PHOTOS]]
    greys = [[level] * 3 for level in (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)]
    colours = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]]
    blanks = torch.tensor(greys + colours)[:, :, None, None].expand(-1, -1, side, side)
    embedded = partial(sampler.supports, advance=lambda _: None)
    return Background(embedded(torch.from_numpy(np.stack(photos)), 1), embedded(blanks, 3))


if __name__ == "__main__":
    main()
