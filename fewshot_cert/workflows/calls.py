"""`train` and `evaluate`: from the commands' keys to a finished run."""

import multiprocessing
import os
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fewshot_cert.errors import InputError
from fewshot_cert.reporting.formats import CERTIFICATES, OWN_IMAGES, SUMMARY, read_csv, read_json
from fewshot_cert.workflows.run_folder import require_usable

if TYPE_CHECKING:
    from torch import nn

    from fewshot_cert.workflows.config import Job


@dataclass(frozen=True)
class RunResult:
    """A finished run. Each part is read from its folder."""

    folder: Path

    @property
    def checkpoint(self) -> Path:
        """A training run's best model, for `load_encoder` or `evaluate`."""
        return self.folder / "best.ckpt"

    @cached_property
    def summary(self) -> dict[str, Any]:
        return read_json(self.folder / SUMMARY)

    @cached_property
    def certificates(self) -> list[dict[str, Any]]:
        """The rows of `certificates.csv`. `prediction` is None where there is no label."""
        if OWN_IMAGES in self.summary:
            return list(self.summary.get("certificates", ()))
        kinds = {"episode": int, "samples": int, "radius": float, "sigma": float, "alpha": float}
        return [
            {key: kinds.get(key, str)(cell) if cell else None for key, cell in row.items()}
            for row in read_csv(self.folder / CERTIFICATES)
        ]

    @property
    def certified_accuracy(self) -> dict[str, dict[float, float]]:
        """On a data set: for each bound and radius, the share that is right and certified."""
        return {
            result["bound"]: {
                radius: share["value"]
                for radius, share in zip(result["radii"], result["certified_accuracy"], strict=True)
            }
            for result in self.summary.get("results", ())
        }


def train(**keys: Any) -> RunResult:
    """Train an encoder and certify it on the test classes, as `fewshot-train` does.

    Args:
        keys: the command's own. A dotted key is a dict, as in `trainer={"max_epochs": 1}` or
            `dataset={"name": "folder", "path": "photos"}`. `encoder` may be a module, of which a
            copy is trained; `head` and `loss` may be functions, and `certifier` a `Certifier`.

    Returns:
        The run, with its `checkpoint`, `certified_accuracy`, `certificates` and `summary`.

    Example:
        >>> brief = {"trainer": {"max_steps": 2}, "validation": {"episodes": 1}, "logger": "csv"}
        >>> fewshot_cert.train(dataset="glyphs", episodes=1, n=50, **brief).checkpoint.name
        'best.ckpt'
    """
    return _call("train", run_training, keys)


def evaluate(
    checkpoint: "str | os.PathLike[str] | nn.Module | None" = None, **keys: Any
) -> RunResult:
    """Certify a data set's test classes, or your own photos, as `fewshot-certify` does.

    Args:
        checkpoint: a file, the name of shipped weights, or an encoder.
        keys: the command's own, in the same forms as for `train`.

    Returns:
        The run, with its `certified_accuracy`, `certificates` and `summary`.

    Example:
        >>> run = fewshot_cert.evaluate("mini_imagenet", support="animals", images="new.jpg")
        >>> run.certificates[0]["prediction"]
        'seal'
    """
    is_file = isinstance(checkpoint, str | os.PathLike | None)
    if not is_file and "encoder" in keys:
        raise InputError("the encoder is given twice: leave out `encoder`")
    return _call(
        "certify", run_evaluation, {"checkpoint" if is_file else "encoder": checkpoint} | keys
    )


def run_training(job: "Job") -> None:
    from fewshot_cert.workflows.settings import TrainSettings  # `--help` needn't wait for PyTorch

    settings = TrainSettings.checked(job.config)
    require_usable(job.output)
    # A mistyped setting needn't wait for Lightning.
    from fewshot_cert.workflows.trainer import on_every_rank
    from fewshot_cert.workflows.training import train_on_a_dataset, train_on_photos

    work = train_on_a_dataset if settings.images is None else train_on_photos
    on_every_rank(partial(work, job, settings), job, settings)


def run_evaluation(job: "Job") -> None:
    from fewshot_cert.workflows.inheritance import Trained, for_a_benchmark, for_images
    from fewshot_cert.workflows.models import configured_checkpoint
    from fewshot_cert.workflows.photos import certify_images
    from fewshot_cert.workflows.settings import CertifySettings, ImagesSettings

    if all(
        job.config.get(key) is None
        for key in ("images", "support", "dataset", "checkpoint", "encoder")
    ):
        raise InputError(
            "add support=… images=… to certify your own, or checkpoint=… for a benchmark"
        )
    checkpoint = configured_checkpoint(job.config)
    trained = Trained.of(checkpoint)
    if job.is_on_photos:
        certify_images(
            job.output, ImagesSettings.checked(for_images(job.config, trained)), checkpoint
        )
        return
    settings = CertifySettings.checked(for_a_benchmark(job.config, trained))
    companions = CertifySettings.possible(for_a_benchmark(c, trained) for c in job.companions)
    require_usable(job.output)
    # Photos need none of these.
    from fewshot_cert.workflows.benchmark import certify, chosen_analyses
    from fewshot_cert.workflows.trainer import on_every_rank

    chosen_analyses(settings)
    on_every_rank(partial(certify, job, settings, companions, checkpoint), job, settings)


def _call(command: str, work: Callable[["Job"], None], keys: dict[str, Any]) -> RunResult:
    from fewshot_cert.workflows.config import composed  # only a call loads Hydra

    if not isinstance(encoder := keys.get("encoder"), str | dict | None):
        from fewshot_cert.encoders.modules import require_module

        require_module(encoder)
        keys = keys | {"encoder": {"module": encoder, "_target_": type(encoder).__qualname__}}
    with _leaving_no_trace():
        work(job := composed(command, keys))
    return RunResult(job.output.resolve())


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Put back what the libraries underneath change for the whole process."""
    import torch

    environment, start_method = dict(os.environ), multiprocessing.get_start_method(allow_none=True)
    random_state = random.getstate()
    deterministic, tuning = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    try:
        with warnings.catch_warnings(), torch.random.fork_rng([]):
            yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        random.setstate(random_state)
        multiprocessing.set_start_method(start_method, force=True)
        if torch.get_deterministic_debug_mode() != deterministic:
            torch.set_deterministic_debug_mode(deterministic)
        torch.backends.cudnn.benchmark = tuning
