"""Make one of the shipped files from a training run's checkpoint.

python -m pretrained.export CHECKPOINT "python train.py dataset=… experiment=robust"
"""

import argparse
from pathlib import Path

from fewshot_cert.encoders.checkpoint import read_checkpoint, write_checkpoint

TERMS = {
    "cifar_fs": "CIFAR-100 (Krizhevsky 2009), split by Bertinetto et al. (2019). It states no "
    "licence, and asks that its report be cited.",
    "mini_imagenet": "ImageNet, split by Ravi and Larochelle (2017). For non-commercial research "
    "and education only.",
    "omniglot": "Omniglot (Lake et al. 2015), under the MIT licence.",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("command", help="the one that trained it")
    options = parser.parse_args()
    checkpoint = read_checkpoint(options.checkpoint)
    name = checkpoint.settings["dataset"]["name"]
    no_paths = {"data_root": None, "encoder": checkpoint.settings["encoder"] | {"weights": None}}
    facts = no_paths | {"command": options.command, "terms": TERMS[name]}
    path = Path(__file__).with_name(f"{name}.safetensors")
    write_checkpoint(path, checkpoint.encoder, settings=checkpoint.settings | facts)


if __name__ == "__main__":
    main()
