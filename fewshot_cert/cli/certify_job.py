"""One job of the certifying command: on the user's own images, or on a data set."""

from functools import partial

from fewshot_cert.cli.checkpoints import configured_checkpoint
from fewshot_cert.cli.images_run import certify_images
from fewshot_cert.cli.images_settings import ImagesSettings
from fewshot_cert.cli.inheritance import Trained, for_a_benchmark, for_images
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.run_folder import require_usable
from fewshot_cert.cli.settings import CertifySettings
from fewshot_cert.encoders.checkpoint import Checkpoint
from fewshot_cert.errors import InputError


def certify_job(job: Job) -> None:
    if all(job.config.get(key) is None for key in ("images", "dataset", "checkpoint", "encoder")):
        raise InputError(
            "add support=… images=… to certify your own, or checkpoint=… for a benchmark"
        )
    checkpoint = configured_checkpoint(job.config)
    trained = Trained.of(checkpoint)
    if job.config["images"] is None:
        _on_a_benchmark(job, checkpoint, trained)
    else:
        settings = ImagesSettings.checked(for_images(job.config, trained))
        certify_images(job.output, settings, checkpoint)


def _on_a_benchmark(job: Job, checkpoint: Checkpoint, trained: Trained) -> None:
    from fewshot_cert.cli.analysis_settings import chosen_analyses  # slow, and only for benchmarks

    settings = CertifySettings.checked(for_a_benchmark(job.config, trained))
    chosen_analyses(settings)
    companions = CertifySettings.possible(for_a_benchmark(c, trained) for c in job.companions)
    require_usable(job.output)
    # A mistyped setting needn't wait for Lightning.
    from fewshot_cert.cli.certifying_run import certify
    from fewshot_cert.cli.processes import on_every_rank

    on_every_rank(partial(certify, job, settings, companions, checkpoint), settings)
