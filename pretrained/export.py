"""Make one of the shipped files from a training run's checkpoint.

python -m pretrained.export CHECKPOINT "python train.py dataset=… experiment=robust"
"""

import argparse
from dataclasses import replace
from pathlib import Path

from fewshot_cert.encoders.checkpoint import (
    ADAPTER,
    read_checkpoint,
    write_adapter,
    write_checkpoint,
)
from fewshot_cert.encoders.tensor_files import read_tensor_file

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("command", help="the one that trained it")
    parser.add_argument("--image-size", type=int, help="of `photos`, if it was trained at another")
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


if __name__ == "__main__":
    main()
