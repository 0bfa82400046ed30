"""The certifying command."""

from pathlib import Path
from typing import Any

from fewshot_cert.cli.launch import launch
from fewshot_cert.cli.settings import CertifySettings
from fewshot_cert.encoders.checkpoint import Checkpoint, read_checkpoint
from fewshot_cert.encoders.resized import Resized
from fewshot_cert.errors import InputError

_INHERITED = ("dataset", "image_size", "sigma", "ways", "shots", "head", "method", "sampler")


def main(config_folder: Path | None = None) -> None:
    launch(_job, "certify", config_folder)


def _job(config: dict[str, Any], output: Path) -> None:
    checkpoint = read_checkpoint(Path(str(config["checkpoint"])).expanduser())
    settings = CertifySettings.checked(_completed(config, checkpoint))
    # A mistyped setting needn't wait for these.
    from fewshot_cert.cli.benchmark_run import BenchmarkRun
    from fewshot_cert.cli.trainer import build_trainer

    device = build_trainer(settings, output, []).strategy.root_device
    encoder, size = checkpoint.encoder, checkpoint.architecture["image_size"]
    if settings.image_size != size:
        shape = (settings.dataset.channels, size, size)
        encoder = Resized(encoder, shape, image_size=settings.image_size)
    same_data = settings.dataset.name == checkpoint.settings["dataset"]["name"]
    trained_on = checkpoint.settings["classes"] if same_data else {}
    run = BenchmarkRun(settings, output, trained_on)
    run.finish(encoder.to(device), training_data=checkpoint.settings["data"])


def _completed(config: dict[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
    """The config, with the checkpoint's values wherever it gives none."""
    trained = checkpoint.settings
    if config.get("dataset") is None and trained["dataset"]["source"] is not None:
        raise InputError(
            "a checkpoint may not choose code to run: if you trust it, add dataset=learn2learn "
            f"dataset.source={trained['dataset']['source']}"
        )
    config = config | {key: trained[key] for key in _INHERITED if config.get(key) is None}
    if isinstance(config["dataset"], dict):
        config["dataset"] = config["dataset"] | {"channels": checkpoint.architecture["channels"]}
        name, root = str(config["dataset"].get("name")), Path(trained["data_root"])
        was_there = root.is_dir() if name == trained["dataset"]["name"] else (root / name).is_dir()
        if config["data_root"] is None and was_there:
            config["data_root"] = str(root)
    return config
