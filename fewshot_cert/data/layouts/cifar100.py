"""CIFAR-100 as it is published. CIFAR-FS pools its train and test files.

Classes go by number, which is their alphabetical order: one copy misspells a name.
"""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fewshot_cert.data.layouts import Known
from fewshot_cert.data.layouts.pickles import pickled_pictures
from fewshot_cert.data.source import Picture, Source, files_signature
from fewshot_cert.errors import InputError

_ROW_BYTES = 3074


def cifar_binary(folder: Path, known: Known) -> Source | None:
    def read(path: Path, names: list[str]) -> Iterator[Picture]:
        data = np.fromfile(path, np.uint8)
        if len(data) % _ROW_BYTES or (data[1::_ROW_BYTES] >= len(names)).any():
            raise InputError(f"'{path}' is cut short, or is not CIFAR-100's binary format")
        rows = data.reshape(-1, _ROW_BYTES)
        for row, (number, image) in enumerate(zip(rows[:, 1], _images(rows[:, 2:]), strict=True)):
            yield Picture(names[number], f"{path}#{row}", Image.fromarray(image))

    return _pooled(folder, "{}.bin", known, read)


def cifar_python(folder: Path, known: Known) -> Source | None:
    """The copy that torchvision downloads."""

    def read(path: Path, names: list[str]) -> Iterator[Picture]:
        def labelled(content: dict[str, Any], _: str) -> tuple[np.ndarray, dict[int, str]]:
            labels = {row: names[number] for row, number in enumerate(content["fine_labels"])}
            return _images(content["data"]), labels

        return pickled_pictures(path, None, labelled)

    return _pooled(folder, "{}", known, read)


def cifar_parquet(folder: Path, known: Known) -> Source | None:
    """The copy on Hugging Face."""

    def read(path: Path, names: list[str]) -> Iterator[Picture]:
        from pyarrow import parquet  # slow to import, and rarely needed

        try:
            table = parquet.read_table(path, columns=["img", "fine_label"])
            for row, item in enumerate(table.to_pylist()):
                content = io.BytesIO(item["img"]["bytes"])
                yield Picture(names[item["fine_label"]], f"{path}#{row}", content)
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"'{path}' is not a Parquet file of CIFAR-100: {error}") from error

    return _pooled(folder, "{}-00000-of-00001.parquet", known, read)


def _pooled(
    folder: Path, pattern: str, known: Known, read: Callable[[Path, list[str]], Iterator[Picture]]
) -> Source | None:
    files = [
        path for half in ("train", "test") if (path := folder / pattern.format(half)).is_file()
    ]
    if not files:
        return None
    return Source(
        str(folder / pattern.format("*")),
        files_signature(files),
        lambda: (picture for path in files for picture in read(path, sorted(known))),
    )


def _images(rows: np.ndarray) -> np.ndarray:
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
