"""A run in progress: where it writes, logs and keeps its finished work."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.errors import InputError
from fewshot_cert.protocol.cache import ResultCache
from fewshot_cert.protocol.ranks import Ranks
from fewshot_cert.reporting.formats import MetricsLog, flattened
from fewshot_cert.reporting.tracking import Destination, Tracker
from fewshot_cert.workflows.config import Job, is_incidental
from fewshot_cert.workflows.run_folder import PROGRESS, SHARED, RunFolder, provenance, run_folder
from fewshot_cert.workflows.settings import RunSettings


class Run:
    """Every rank has one, with the first rank's folder. Only the first rank logs."""

    def __init__(
        self,
        job: Job,
        settings: RunSettings,
        ranks: Ranks,
        inputs: Mapping[str, str],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        self.ranks, self._aliases = ranks, aliases
        self.identity = identity(settings) | dict(inputs)
        self.facts = {"settings": settings.recorded(), **provenance(ranks.device)}
        each = ranks.gather((self.identity, job.output, job.sweep))
        if any(other != self.identity for other, *_ in each):
            raise InputError("the ranks were started with different settings or data")
        _, self.folder, self._sweep = each[0]
        shared = self._sweep if settings.cache else None
        self.cache_folder = shared / SHARED if shared else self.folder / PROGRESS
        self.cache = ResultCache(self.cache_folder)
        self._logger = settings.logger
        self._is_own = settings.dataset.is_own or bool(getattr(settings, "images", None))
        self._metrics: MetricsLog | None = None
        self.tracker = Tracker(None, self.folder, {})

    @contextmanager
    def opened(self) -> Iterator[bool]:
        """Whether there is work left. The run is finished if the block ends well."""
        with ExitStack() as closing:
            yield self.ranks.on_first(lambda: closing.enter_context(self._holding_the_folder()))

    def log(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Without a step, the metrics join the latest."""
        if self._metrics:
            step = max(self._metrics.rows, default=0) if step is None else step
            self._metrics.add(metrics, step)
            self.tracker.log(metrics, step)

    @contextmanager
    def _holding_the_folder(self) -> Iterator[bool]:
        with run_folder(self.folder, self.identity, self.facts, self._aliases) as folder:
            unfinished, failed = not folder.record["finished"], True
            if not unfinished:
                print(f"The run in {self.folder} has already finished.")
            elif not folder.is_new:
                print(f"Resuming the run in {self.folder}", file=sys.stderr)
            self._metrics = MetricsLog(self.folder)
            self.tracker = Tracker(
                self._destination(folder),
                self.folder,
                self.facts["settings"],
                paths=self._logger.names,
                names=self._logger.names or not self._is_own,
            )
            try:
                yield unfinished
                failed = False
            finally:
                self.tracker.finish(failed=failed)
            if unfinished:
                folder.mark_finished()

    def _destination(self, folder: RunFolder) -> Destination | None:
        if self._logger.name != "wandb":
            return None
        sweep, place = self._sweep, self.folder
        group = f"{sweep.name}-{fingerprint([str(sweep)])[:4]}" if sweep else None
        name = str(Path(sweep.name, place.name)) if sweep else place.name
        if self._is_own and not self._logger.names:
            group, name = fingerprint([str(sweep)]) if sweep else None, folder.record["id"]
        return Destination(
            self._logger.project, self._logger.entity, group, name, folder.record["id"]
        )


def identity(settings: RunSettings) -> dict[str, Any]:
    """The settings that decide a result."""
    return {k: v for k, v in flattened(settings.recorded()).items() if not is_incidental(k)}
