"""From the settings of the `analysis` config group to the analyses that they ask for."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from fewshot_cert.cli.settings import CertifySettings, whole
from fewshot_cert.errors import InputError
from fewshot_cert.evaluation.analyses import Analysis
from fewshot_cert.evaluation.attacks import Effort
from fewshot_cert.evaluation.audit import AuditOptions
from fewshot_cert.evaluation.randomized_risk import RiskOptions
from fewshot_cert.evaluation.robust_accuracy import AttackOptions

_OPTIONS = {"attacks": AttackOptions, "audit": AuditOptions, "randomized": RiskOptions}


def chosen_analyses(settings: CertifySettings) -> list[Analysis]:
    """Raises if a setting of theirs is impossible."""
    return [
        Analysis.of(
            _built(kind, given, name), alpha=settings.alpha, n=settings.n, seed=settings.seed
        )
        for name, kind in _OPTIONS.items()
        if (given := getattr(settings, name))
    ]


def _built(kind: type, given: object, key: str) -> Any:
    known = [field.name for field in fields(kind)]
    if not isinstance(given, Mapping):
        raise InputError(f"`{key}` has settings of its own, such as `{key}.{known[0]}`")
    if unknown := [name for name in given if name not in known]:
        raise InputError(f"unknown setting `{key}.{unknown[0]}`: choose from {', '.join(known)}")
    values = {
        name: _built(Effort, value, f"{key}.effort") if name == "effort" else whole(value)
        for name, value in given.items()
    }
    try:
        return kind(**values)
    except InputError as error:  # it starts with the setting's own name
        raise InputError(str(error).replace("`", f"`{key}.", 1)) from error
