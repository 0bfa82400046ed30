"""The certifying command."""

from functools import partial
from pathlib import Path
from typing import Any

from fewshot_cert.cli.analysis_settings import chosen_analyses
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.launch import launch
from fewshot_cert.cli.run_folder import require_usable
from fewshot_cert.cli.settings import CertifySettings
from fewshot_cert.encoders.checkpoint import Checkpoint, read_checkpoint
from fewshot_cert.errors import InputError

_INHERITED = ("dataset", "image_size", "sigma", "ways", "shots", "head", "method", "sampler")


def main(config_folder: Path | None = None) -> None:
    launch(_job, "certify", config_folder)


def _job(job: Job) -> None:
    checkpoint = read_checkpoint(Path(str(job.config["checkpoint"])).expanduser())
    settings = CertifySettings.checked(_completed(job.config, checkpoint))
    chosen_analyses(settings)
    companions = CertifySettings.possible(_completed(c, checkpoint) for c in job.companions)
    require_usable(job.output)
    # A mistyped setting needn't wait for Lightning.
    from fewshot_cert.cli.certifying_run import certify
    from fewshot_cert.cli.processes import on_every_rank

    on_every_rank(partial(certify, job, settings, companions, checkpoint), settings)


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
