"""One run that fine-tunes on a user's unlabelled images. It needs no benchmark."""

from functools import partial
from pathlib import Path

from fewshot_cert.cli.fitting import fit, initial_encoder, training_module
from fewshot_cert.cli.job import Job
from fewshot_cert.cli.run import Run
from fewshot_cert.cli.settings import TrainSettings
from fewshot_cert.data.photos import unlabelled_split
from fewshot_cert.encoders.fingerprint import weights_fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.ranks import Ranks
from fewshot_cert.reporting.formats import OWN_IMAGES, SUMMARY, write_json
from fewshot_cert.training.checkpoints import BEST
from fewshot_cert.training.datamodule import EpisodeDataModule
from fewshot_cert.training.fine_tuning import unlabelled_batches


def train_on_photos(job: Job, settings: TrainSettings, ranks: Ranks) -> None:
    if settings.method.name != "finetune":
        raise InputError(
            "`images` have no labels: add experiment=finetune or, for a folder of classes, use "
            "dataset=folder dataset.path=…"
        )
    # Without classes there is nothing to validate on.
    unvalidated = settings.trainer | {"limit_val_batches": 0}
    settings = settings.model_copy(update={"trainer": unvalidated})
    encoder = initial_encoder(settings)
    photos = unlabelled_split(
        Path(str(settings.images)).expanduser().resolve(),
        image_size=settings.image_size,
        channels=settings.dataset.channels,
    )
    batches = unlabelled_batches(photos, batch_size=settings.method.batch_size, seed=settings.seed)
    data = EpisodeDataModule(
        batches, batches, train_episodes=settings.train_episodes, val_episodes=0
    )
    inputs = {"data": photos.store.digest, "encoder": weights_fingerprint(encoder)}
    run = Run(job, settings, ranks, inputs)
    with run.opened() as unfinished:
        if unfinished:
            module = training_module(settings, encoder, dataset=None, data="unlabelled images")
            facts = fit(run, settings, module, data, monitor="train/loss")
            summary = {OWN_IMAGES: True, "training": facts, **run.facts}
            ranks.on_first(partial(write_json, run.folder / SUMMARY, summary))
        if ranks.is_first:
            print(f"Certify with checkpoint={run.folder / BEST} support=… images=…")
