"""One folder a class."""

from pathlib import Path

from fewshot_cert.data.layouts.files import image_files, subfolders
from fewshot_cert.data.source import Picture, Source, files_signature


def class_folders(folder: Path) -> Source | None:
    if not (folder / "data").is_dir():
        return None
    files = [(c.name, file) for c in subfolders(folder / "data") for file in image_files(c)]
    return Source(
        str(folder),
        files_signature(file for _, file in files),
        lambda: (Picture(label, file, Path(file)) for label, file in files),
        len(files),
    )
