"""Certifying an encoder on a data set's test classes, and writing it all down."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from fewshot_cert import __version__
from fewshot_cert.data.episodes import Episodes, PooledEpisodes, pool_lacks_classes
from fewshot_cert.data.learn2learn import TasksetEpisodes
from fewshot_cert.data.splits import Dataset, Split, shared_images
from fewshot_cert.encoders.architectures import encoder_fingerprint
from fewshot_cert.encoders.checkpoint import Checkpoint
from fewshot_cert.encoders.fingerprint import fingerprint, layers_fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.analyses import Analysis, analyse_episodes
from fewshot_cert.evaluation.audit import AuditOptions
from fewshot_cert.evaluation.randomized_risk import RiskOptions
from fewshot_cert.evaluation.robust_accuracy import AttackOptions
from fewshot_cert.images.files import note
from fewshot_cert.inference.precision import precision_name
from fewshot_cert.protocol.certification import Sharing, certify_episodes
from fewshot_cert.protocol.metrics import (
    Outcome,
    Result,
    by_bound,
    logged_metrics,
    plain_accuracy,
    seconds_an_image,
)
from fewshot_cert.protocol.protocol import Protocol, Record
from fewshot_cert.protocol.ranks import Ranks
from fewshot_cert.reporting.analyses import analysis_exhibits, analysis_metrics
from fewshot_cert.reporting.audit_exhibits import audit_verdict
from fewshot_cert.reporting.exhibits import Table, plain_text
from fewshot_cert.reporting.formats import ANALYSES, CERTIFICATES, SUMMARY, read_json, write_json
from fewshot_cert.reporting.records import RunRecord, write_certificates
from fewshot_cert.reporting.report import Report
from fewshot_cert.reporting.series import Comparison
from fewshot_cert.validation import Partial
from fewshot_cert.workflows.config import Job
from fewshot_cert.workflows.datasets import configured_dataset
from fewshot_cert.workflows.inheritance import Trained
from fewshot_cert.workflows.models import as_certified, encoder_at
from fewshot_cert.workflows.run import Run
from fewshot_cert.workflows.settings import CertifySettings, RunSettings

FINAL = {"test": "test", "val": "final_val"}  # what the metrics of a split are logged under


class _Analyses(Partial):
    """Each is there if `analysis` names it."""

    attacks: AttackOptions | None
    audit: AuditOptions | None
    randomized: RiskOptions | None


def chosen_analyses(settings: CertifySettings) -> list[Analysis]:
    """Raises if a setting of theirs is impossible."""
    draws = settings.model_dump(include={"alpha", "n", "seed"})
    return [Analysis.of(each, **draws) for _, each in _Analyses.checked(dict(settings)) if each]


class BenchmarkRun:
    """Opens the data and checks that the test protocol can be run on it. `finish` runs it."""

    def __init__(self, settings: RunSettings, trained: Trained | None = None) -> None:
        self._settings = settings
        self._protocol = settings.protocol(settings)
        self.dataset, trained_on = configured_dataset(settings, trained)
        self.remarks = shared_images(self.dataset) if settings.dataset.is_own else []
        note(*self.remarks)
        _require_unseen(self.dataset, settings.split, trained_on)
        self._split = self.dataset.splits[settings.split]
        self._episodes = _test_episodes(self._split, settings)
        self.data_digest = fingerprint([self._split.store.digest, self.dataset.assignment])

    def episodes(self, split: str, queries: int, setting: str, ways: int | None = None) -> Episodes:
        settings = self._settings.model_copy(update={"ways": ways or self._settings.ways})
        return _episodes(self.dataset.splits[split], settings, queries, setting)

    def finish(
        self,
        run: Run,
        encoder: nn.Module,
        companions: Sequence[RunSettings],
        analyses: Sequence[Analysis] = (),
        **facts: Any,
    ) -> None:
        """Certify, write the run's files and print the table. `facts` join the summary."""
        run.tracker.start()
        start = time.perf_counter()
        encoder = as_certified(encoder, self._settings, run.ranks.device)
        facts["precision"] = precision_name(encoder)
        work = (encoder, self._episodes, self._protocol)
        shown = self._settings.trainer.get("enable_progress_bar") is not False
        sharing = Sharing(run.ranks, run.cache, self._possible(companions))
        records = certify_episodes(*work, progress=shown, sharing=sharing)
        facts["engine"] = records[0].engine
        facts["certification_seconds"] = time.perf_counter() - start
        key = fingerprint([__version__, run.identity])
        found = {
            each.name: analyse_episodes(
                each, *work, records, key=key, sharing=sharing, progress=shown
            )
            for each in analyses
        }
        run.ranks.on_first(lambda: self._write(run, records, found, facts))

    def _possible(self, companions: Sequence[RunSettings]) -> list[tuple[Episodes, Protocol]]:
        possible = []
        for other in companions if self._settings.cache else ():
            with suppress(InputError):  # that job will say so itself
                possible.append((_test_episodes(self._split, other), other.protocol(other)))
        return possible

    def _write(
        self, run: Run, records: list[Record], analyses: dict[str, Any], facts: dict[str, Any]
    ) -> None:
        by_class = pool_lacks_classes(self._settings.recorded(), len(self._split.classes))
        outcomes, radii = (
            by_bound(map(Outcome.of, records), by_class=by_class),
            self._protocol.radii,
        )
        summary = {
            "dataset": self._dataset_facts(),
            "results": [asdict(Result.of(each, radii)) for each in outcomes],
            "plain_accuracy": asdict(plain_accuracy(records, by_class=by_class)),
            "remarks": self.remarks,
            "seconds_an_image": seconds_an_image(records),
            **facts,
            **run.facts,
        }
        write_certificates(run.folder / CERTIFICATES, records, dataset=self.dataset.title)
        for name, found in analyses.items():
            write_json(run.folder / ANALYSES[name], found)
        write_json(run.folder / SUMMARY, summary)
        report = Report([RunRecord(run.folder.name, summary, outcomes, analyses)])
        print(f"\n{report}", flush=True)
        report.write(run.folder)
        run.log(logged_metrics(FINAL[self._split.name], outcomes, radii))
        run.tracker.log_certificates(report.comparison.series, records)
        announce_analyses(run, report.comparison, images=self._settings.logger.images)
        print(f"Saved in {run.folder}", flush=True)

    def _dataset_facts(self) -> dict[str, Any]:
        sizes = {
            name: {"classes": len(split.classes), "images": split.size}
            for name, split in self.dataset.splits.items()
        }
        return {"title": self.dataset.title, "splits": sizes, "classes": self.dataset.assignment}


def _episodes(split: Split, settings: RunSettings, queries: int, setting: str) -> Episodes:
    sampler = TasksetEpisodes if settings.sampler == "learn2learn" else Episodes
    return sampler(split, **_shape(settings), queries=queries, queries_setting=setting)


def _test_episodes(split: Split, settings: RunSettings) -> Episodes:
    if settings.pool is None:
        return _episodes(split, settings, settings.queries, "queries")
    return PooledEpisodes(split, **_shape(settings), queries=settings.queries, pool=settings.pool)


def _shape(settings: RunSettings) -> dict[str, Any]:
    return settings.model_dump(include={"ways", "shots", "seed", "one_alphabet"})


def _require_unseen(dataset: Dataset, certified: str, trained_on: Mapping[str, str]) -> None:
    for label, split in dataset.assignment.items():
        if split == certified and trained_on.get(label, "test") not in ("test", certified):
            raise InputError(
                f"{certified} class '{label}' was a {trained_on[label]} class of this checkpoint: "
                "certify with the split that it was trained on"
            )


def announce_analyses(run: Run, comparison: Comparison, *, images: bool) -> None:
    """Print and log the analyses of the one run in `comparison`."""
    if exhibits := analysis_exhibits(comparison):
        for table in (each for each in exhibits if isinstance(each, Table)):
            print(f"\n{table.title}. {table.note}\n\n{plain_text(table)}", flush=True)
        run.log(analysis_metrics(comparison.series[0].run))
        run.tracker.log_exhibits(exhibits, images=images)


def require_passed_audit(folder: Path) -> None:
    """It reads the record, so that a finished run fails again whenever it is asked for."""
    audit = read_json(folder / ANALYSES["audit"])
    if not audit["passed"]:
        raise InputError(f"{audit_verdict(audit)} '{folder / ANALYSES['audit']}' lists them.")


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
