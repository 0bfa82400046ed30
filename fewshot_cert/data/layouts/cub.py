"""The official CUB-200-2011 folder. It goes by `images.txt`, since some copies add duplicates."""

from pathlib import Path

from fewshot_cert.data.layouts import Known
from fewshot_cert.data.layouts.text_files import read_lines
from fewshot_cert.data.source import Picture, Source, files_source
from fewshot_cert.images.files import note_left_out


def listed_birds(folder: Path, known: Known) -> Source | None:
    if not ((folder / "images.txt").is_file() and (folder / "images").is_dir()):
        return None
    lines = filter(None, map(str.strip, read_lines(folder / "images.txt")))
    listed = [folder / "images" / line.split(maxsplit=1)[-1].replace("\\", "/") for line in lines]
    present = {path: path.is_file() for path in listed}
    note_left_out([str(path) for path in listed if not present[path]], "listed but absent images")
    return files_source(
        folder, [Picture(p.parent.name, str(p), str(p)) for p, there in present.items() if there]
    )
