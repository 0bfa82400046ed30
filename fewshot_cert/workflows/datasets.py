"""The data set that the settings ask for."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from fewshot_cert.data.catalogue import folder_source, open_dataset, open_own
from fewshot_cert.data.learn2learn import datasets_source, import_learn2learn
from fewshot_cert.data.source import Source, files_signature
from fewshot_cert.data.splits import Dataset, renamed
from fewshot_cert.data.store import open_store
from fewshot_cert.errors import InputError
from fewshot_cert.images.files import all_files
from fewshot_cert.workflows.inheritance import Trained
from fewshot_cert.workflows.settings import RunSettings, why_not_made

_MODES = {"train": "train", "val": "validation", "test": "test"}


def configured_dataset(
    settings: RunSettings, trained: Trained | None
) -> tuple[Dataset, Mapping[str, str]]:
    """With the split that each of its classes had in the checkpoint's training, if it had one."""
    same_data = trained and trained.dataset and trained.dataset.name == settings.dataset.name
    trained_on = trained.classes if trained and same_data else {}
    wanted = settings.dataset
    shape = {"image_size": settings.image_size, "channels": wanted.channels}
    if wanted.name == "folder":
        name, source = wanted.name, folder_source(_folder(settings))
    elif wanted.name == "learn2learn":
        name, source = str(wanted.source), _learn2learn_source(settings)
    else:
        benchmark = open_dataset(
            wanted.name,
            data_root=settings.data_folder,
            split=wanted.split,
            may_download=wanted.download,
            **shape,
        )
        return benchmark, trained_on
    if trained and trained.class_samples and trained.image_size and trained.channels:
        as_trained = open_store(source, image_size=trained.image_size, channels=trained.channels)
        trained_on = renamed(trained.classes, trained.class_samples, as_trained)
    known = trained_on if trained else None
    return open_own(name, source, ways=settings.ways, trained_on=known, **shape), trained_on


def _folder(settings: RunSettings) -> Path:
    if settings.dataset.path:
        return Path(settings.dataset.path).expanduser().resolve()
    inside = settings.data_folder / "folder"
    return settings.data_folder if settings.data_root and not inside.is_dir() else inside


def _learn2learn_source(settings: RunSettings) -> Source:
    """Calls `dataset.source` with those of root, download and mode that it takes."""
    import_learn2learn()
    wanted, name = settings.dataset, str(settings.dataset.source)
    try:
        factory = get_object(name if "." in name else f"learn2learn.vision.datasets.{name}")
    except ImportError as error:
        raise InputError(
            f"`dataset.source` names nothing that imports: {name!r} {why_not_made(name, error)}"
        ) from error
    takes = inspect.signature(factory).parameters
    offered = {"root": str(settings.data_folder / "learn2learn"), "download": wanted.download}
    arguments: dict[str, Any] = {k: v for k, v in offered.items() if k in takes} | wanted.options
    root = Path(arguments["root"]).expanduser().resolve() if "root" in arguments else None
    if root:
        root.mkdir(parents=True, exist_ok=True)
    datasets: dict[str | None, Any]
    try:
        if "mode" in takes and "mode" not in arguments:
            datasets = {split: factory(mode=mode, **arguments) for split, mode in _MODES.items()}
        else:
            datasets = {None: factory(**arguments)}
    except (TypeError, ValueError, RuntimeError, AssertionError) as error:
        raise InputError(f"{name} refused {arguments}: {error}") from error
    # A user's own function can change without its files changing.
    signature = (
        repr(arguments) + files_signature(all_files(root)) if root and "." not in name else None
    )
    return datasets_source(datasets, place=name, signature=signature)
