"""One run that certifies a checkpoint on the test classes."""

from collections.abc import Sequence
from typing import Any

from fewshot_cert.cli.analysis_run import require_passed_audit
from fewshot_cert.cli.analysis_settings import chosen_analyses
from fewshot_cert.cli.benchmark_run import BenchmarkRun
from fewshot_cert.cli.checkpoints import encoder_at
from fewshot_cert.cli.inheritance import Trained
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.run import Run
from fewshot_cert.cli.settings import CertifySettings
from fewshot_cert.encoders.architectures import encoder_fingerprint
from fewshot_cert.encoders.checkpoint import Checkpoint
from fewshot_cert.encoders.fingerprint import layers_fingerprint
from fewshot_cert.evaluation.ranks import Ranks


def certify(
    job: Job,
    settings: CertifySettings,
    companions: Sequence[CertifySettings],
    checkpoint: Checkpoint,
    ranks: Ranks,
) -> None:
    trained, dataset = Trained.of(checkpoint), settings.dataset
    encoder = encoder_at(checkpoint, channels=dataset.channels, image_size=settings.image_size)
    benchmark = BenchmarkRun(settings, trained)
    if checkpoint.classifier:
        benchmark.remarks.append(
            "This tests the saved classifier's encoder on new episodes, and not the classes that "
            "it has enrolled. For those, give images=… in place of a data set."
        )
    inputs = {"data": benchmark.data_digest, "checkpoint": encoder_fingerprint(encoder)}
    run = Run(job, settings, ranks, inputs, {"checkpoint": layers_fingerprint(encoder)})
    with run.opened() as unfinished:
        if unfinished:
            benchmark.finish(
                run, encoder, companions, chosen_analyses(settings), **_training_facts(trained)
            )
    if settings.audit:
        ranks.on_first(lambda: require_passed_audit(run.folder))


def _training_facts(trained: Trained) -> dict[str, Any]:
    if trained.data is None:  # `train.py` didn't make it
        return {}
    noise = {"probability": trained.noise_probability, "sigma": trained.train_sigma}
    return {"training_data": trained.data, "training_noise": noise}
