"""A run on Weights & Biases. It never prompts, waits only so long, and never fails the work."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from PIL import Image

from fewshot_cert.encoders.shipped import PINNED, SHIPPED
from fewshot_cert.protocol.metrics import CertifiedAccuracy
from fewshot_cert.protocol.protocol import Record
from fewshot_cert.reporting.charts import curve_radii
from fewshot_cert.reporting.exhibits import Exhibit, Table
from fewshot_cert.reporting.page import rendered
from fewshot_cert.reporting.records import certificate_row
from fewshot_cert.reporting.series import Series
from fewshot_cert.validation import OWN_PART

STEP, RADIUS = "step", "radius"  # the two x-axes
_MOST_ROWS = 10_000  # of the table of certificates, since W&B is slow to take them
_CURVE_POINTS = 50
_NAMES = ("image", "label", "prediction", "plain_prediction")
_CHOICES = {
    *("dataset.name", "dataset.split", "encoder.name", "method.name", "method.adapt", "head"),
    *("certifier", "validation.certifier", "validation.monitor", "sampler", "split", "precision"),
    *("trainer.accelerator", "trainer.precision", "trainer.strategy", "logger.name"),
}
_PUBLIC = (*SHIPPED, *PINNED)
_BY_CHOICE = "it is set to be"
_SETTINGS: dict[str, Any] = {
    "init_timeout": 20,
    "finish_timeout": 60,
    "silent": True,
    # Only what is logged here leaves the machine.
    "console": "off",
    "save_code": False,
    "host": "",
    "program": "fewshot_cert",
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


@dataclass(frozen=True)
class Destination:
    project: str
    entity: str | None
    group: str | None
    name: str
    id: str  # a resumed run keeps it


def import_wandb() -> ModuleType:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def reason_to_stay_offline() -> str | None:
    wandb = import_wandb()
    if wandb.setup().settings.mode in ("offline", "dryrun", "disabled"):
        return _BY_CHOICE
    return None if wandb.login(prompt=False, verify=False) else "you are not logged in"


def _without_paths(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Text is kept only where it is one of a few choices. Any other might be a path or a name."""

    def is_public(key: str, value: object) -> bool:
        if isinstance(value, list):
            return all(is_public(key, each) for each in value)
        if str(value).startswith(OWN_PART):
            return False
        return not isinstance(value, str | dict) or prefix + key in _CHOICES or value in _PUBLIC

    return {
        key: _without_paths(value, f"{prefix}{key}.") if isinstance(value, Mapping) else value
        for key, value in settings.items()
        if isinstance(value, Mapping) or is_public(key, value)
    }


class Tracker:
    """Without a destination, or once W&B has failed, it does nothing.

    Paths are sent only with `paths`, and the names of classes and files only with `names`.
    """

    _failure: ClassVar[str | None] = None  # why it couldn't connect; later jobs needn't wait too

    def __init__(
        self,
        destination: Destination | None,
        folder: Path,
        config: Mapping[str, Any],
        *,
        paths: bool = False,
        names: bool = False,
    ) -> None:
        self._destination, self._folder = destination, folder
        self._config = dict(config) if paths else _without_paths(config)
        self._paths, self._names = paths, names
        self._run: Any = None

    def start(self) -> None:
        if self._destination:
            with self._harmless():
                self._open(vars(self._destination))
            self._destination = None

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        self.start()
        if self._run:
            with self._harmless():
                self._run.log({**metrics, STEP: step})

    def log_certificates(self, run: Sequence[Series], records: Sequence[Record]) -> None:
        """The certified-accuracy curves, the certificates, and the histograms of their samples."""
        if not self._run:
            return
        with self._harmless():
            wandb, each = import_wandb(), [series.outcomes for series in run]
            early = run[0].stopped_early
            for radius in run[0].result.radii if early else curve_radii(list(run), _CURVE_POINTS):
                hits = CertifiedAccuracy(radius).per_query
                self._run.log({RADIUS: radius} | {f"curve/{o.bound}": hits(o).mean() for o in each})
            rows = [self._row(record) for record in records[:_MOST_ROWS]]
            table = wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
            samples = {f"samples/{o.bound}": wandb.Histogram(o.samples) for o in each}
            self._run.log({"certificates": table} | samples)

    def log_exhibits(self, exhibits: Iterable[Exhibit], *, images: bool) -> None:
        """Charts that show the user's own images leave the machine only with `images`."""
        if not self._run:
            return
        with self._harmless():
            wandb, media = import_wandb(), {}
            for each in exhibits:
                if isinstance(each, Table):
                    header = [name or each.title for name in each.header]
                    media[f"tables/{each.name}"] = wandb.Table(header, list(map(list, each.rows)))
                elif images or not each.shows_images:
                    picture = Image.open(io.BytesIO(rendered(each, "png")))
                    media[f"charts/{each.name}"] = wandb.Image(picture, caption=each.note)
            if media:
                self._run.log(media)

    def finish(self, *, failed: bool) -> None:
        run, self._run = self._run, None
        if run:
            with self._harmless():
                run.finish(exit_code=int(failed))

    def _row(self, record: Record) -> dict[str, object]:
        row = certificate_row(record) | {"correct": record.correct}
        if not self._names:
            return {key: value for key, value in row.items() if key not in _NAMES}
        return row if self._paths else row | {"image": Path(record.image).name}

    def _open(self, destination: dict[str, Any]) -> None:
        wandb = import_wandb()

        def init(**changes: str) -> Any:
            options = {"dir": self._folder, "config": self._config, "reinit": "create_new"}
            return wandb.init(**destination | options | changes, settings=_SETTINGS)

        try:
            if not (reason := reason_to_stay_offline() or self._failure):
                self._run = init(resume="allow")
        except Exception as error:
            reason = Tracker._failure = f"it couldn't connect ({type(error).__name__})"
            destination = destination | {"id": f"{destination['id']}-offline"}  # that one is taken
        self._run = self._run or (init() if reason == _BY_CHOICE else init(mode="offline"))
        self._run.define_metric("*", step_metric=STEP)
        self._run.define_metric("curve/*", step_metric=RADIUS)
        if not reason:
            print(f"W&B: {self._run.url}", file=sys.stderr)
        elif not self._run.disabled:
            place = Path(self._run.dir).parent
            print(f"W&B is offline, as {reason}. To upload: wandb sync {place}", file=sys.stderr)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            print(f"W&B failed, and the run goes on without it: {error!r}", file=sys.stderr)
            self.finish(failed=True)
