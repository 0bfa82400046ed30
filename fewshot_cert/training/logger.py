"""Lightning's metrics, handed to a function."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch.loggers import Logger


class ForwardingLogger(Logger):
    name, version = "fewshot_cert", None

    def __init__(self, log: Callable[[Mapping[str, float], int], None]) -> None:
        super().__init__()
        self._log = log

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._log(metrics, step or 0)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run records its settings itself."""
