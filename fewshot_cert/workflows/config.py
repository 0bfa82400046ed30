"""Composing a run's settings with Hydra, from the keys of a Python call."""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.errors import HydraException, OverrideParseException
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from yaml import YAMLError

from fewshot_cert.defaults import packaged
from fewshot_cert.errors import InputError
from fewshot_cert.reporting.formats import flattened

# Settings that can't change a result. What a path leads to is compared by its content instead.
INCIDENTAL = (
    "output_dir",
    "cache",
    "logger",
    "trainer.enable_progress_bar",
    "data_root",
    "dataset.path",
    "checkpoint",
    "backbone",
)
EXPECTED = (
    InputError,
    OSError,
    HydraException,
    OmegaConfBaseException,
    YAMLError,
    UnicodeDecodeError,
)
_GROUPS = ("analysis", "dataset", "encoder", "experiment", "logger", "method")
_ONE_AT_A_TIME = threading.Lock()  # Hydra's state belongs to the whole process


@dataclass(frozen=True)
class Job:
    """One run, as Hydra composed it."""

    config: dict[str, Any]
    output: Path
    sweep: Path | None = None  # the sweep's top folder
    companions: Sequence[dict[str, Any]] = ()  # the configs of jobs that may share its draws
    prepare_rank: Callable[[], None] | None = None  # for each process that it starts

    @property
    def is_on_photos(self) -> bool:
        """Whether the certifying command has the user's own photos, in place of a data set."""
        return any(self.config[key] is not None for key in ("images", "support", "save"))


def composed(command: str, keys: Mapping[str, Any]) -> Job:
    """The job that the command would make of these keys, whose values may be any Python objects."""
    values = {key: _plain(value) for key, value in flattened(keys).items()}
    if "encoder._target_" in values or "encoder.module" in values:
        values.setdefault("encoder", "own")
    chosen = {g: values.pop(g, None) or values.pop(f"{g}.name", None) for g in _GROUPS}
    overrides = [f"{group}={name}" for group, name in chosen.items() if name]
    objects = {key: values.pop(key) for key in list(values) if not _is_yaml(values[key])}
    with _ONE_AT_A_TIME:
        state = Singleton.get_state()  # the caller may be a Hydra application too
        try:
            GlobalHydra.instance().clear()
            with initialize_config_dir(str(packaged("conf").resolve()), version_base="1.3"):
                config = compose(command, overrides)
            if "certifier._target_" in values:
                config.certifier = None
            for key, value in (dict.fromkeys(objects) | values).items():
                OmegaConf.update(config, key, value, merge=False, force_add=True)
            settings = resolved(config)
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(one_line(error)) from error
        finally:
            Singleton.set_state(state)
    for key, value in objects.items():
        *outer, last = key.split(".")
        reduce(getitem, outer, settings)[last] = value
    if "certifier" in objects and "validation" in settings:  # which it would have followed
        settings["validation"]["certifier"] = (
            settings["validation"]["certifier"] or objects["certifier"]
        )
    return Job(settings, Path(str(settings["output_dir"])).expanduser())


def resolved(config: Any) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True, throw_on_missing=True))


def is_incidental(key: str) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in INCIDENTAL)


def one_line(error: Exception) -> str:
    text = str(error) or str(error.__cause__)
    if isinstance(error, OverrideParseException):
        return f"can't read `{error.override}`: write key=value, and quote a value with symbols"
    if unknown := re.match(r"Could not override '(.+?)'", text):
        return f"unknown setting `{unknown[1]}`: `--cfg job` lists them"
    if isinstance(error, UnicodeDecodeError):
        return f"a config or other text file can't be read ({text}): save it as UTF-8"
    if isinstance(error, MissingMandatoryValue):
        return f"`{error.full_key}` is required: add {error.full_key}=…"
    return " ".join(re.split(r"\s*(?:Config search path:|full_key:|See https)", text)[0].split())


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value).replace("${", "\\${")
    return cast(Any, value).tolist() if type(value).__module__ == "numpy" else value


def _is_yaml(value: object) -> bool:
    if isinstance(value, list | dict):
        return all(map(_is_yaml, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | None)
