"""The W&B dashboard, as code."""

from typing import Any

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from fewshot_cert.reporting.tracking import RADIUS, STEP
from fewshot_cert.smoothing.certifiers import CERTIFIERS

_SWEPT = ("sigma", "alpha", "n", "shots")
_RULES = {"mean": "quantile", "median": "median"}  # with the bounds that runs report by default


def dashboard(entity: str, project: str) -> Any:
    """A workspace over the metrics that runs log."""
    sections = {
        "Certified accuracy": [
            *(_line(f"{rule} rule", RADIUS, f"curve/{bound}") for rule, bound in _RULES.items()),
            _line("every bound", RADIUS, *(f"curve/{bound}" for bound in CERTIFIERS)),
        ],
        "Sweep": [
            _against_settings("test/quantile/mean_radius"),
            _against_settings("test/median/mean_radius"),
            *(
                panels.BarPlot(title=name, metrics=[f"test/{b}/{name}" for b in _RULES.values()])
                for name in ("mean_radius", "abstention_rate", "samples")
            ),
        ],
        "Certificates": [
            panels.WeavePanelSummaryTable(table_name="certificates"),
            *(_line(f"samples, {rule} rule", STEP, f"samples/{b}") for rule, b in _RULES.items()),
        ],
        "Training": [
            _line("loss", STEP, "train/loss", "val/loss"),
            _line("accuracy", STEP, "train/accuracy", "val/accuracy"),
            _line("mean radius on validation classes", STEP, "val/mean_radius"),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Certified few-shot accuracy",
        sections=[
            workspaces.Section(name=name, panels=shown, is_open=True)
            for name, shown in sections.items()
        ],
    )


def _line(title: str, x: str, *y: str) -> Any:
    return panels.LinePlot(title=title, x=x, y=list(y))


def _against_settings(metric: str) -> Any:
    columns: list[Any] = [*map(panels.Config, _SWEPT), panels.SummaryMetric(metric)]
    return panels.ParallelCoordinatesPlot(
        title=metric, columns=[panels.ParallelCoordinatesPlotColumn(metric=c) for c in columns]
    )
