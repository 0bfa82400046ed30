"""How the check and the score of a user's folders grow, up to 10,000 photos in 1,000 classes."""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.speed.timing import Options, accelerator, command, show

CLASSES, PHOTOS_A_CLASS = (10, 100, 1000), 10


def write_classes(folder: Path, classes: int, seed: int) -> None:
    """Each class is a patchwork of its own, and its photos differ by their grain."""
    grain = np.random.default_rng(seed)
    for number in range(classes):
        (place := folder / str(number)).mkdir(parents=True)
        pattern = np.random.default_rng(number).uniform(40, 215, (8, 8, 3))
        for shot in range(PHOTOS_A_CLASS):
            pixels = (pattern + grain.uniform(-40, 40, pattern.shape)).astype(np.uint8)
            Image.fromarray(pixels).resize((96, 64)).save(place / f"{shot}.jpg")


def report(options: Options) -> None:
    rows = []
    for classes in options.among(CLASSES):
        with TemporaryDirectory() as scratch:
            folder, row = Path(scratch), [f"{classes:,}", f"{classes * PHOTOS_A_CLASS:,}"]
            write_classes(folder / "support", classes, seed=1)
            write_classes(folder / "labelled", classes, seed=2)
            shared = "certify", "checkpoint=cifar_fs", "support=support", accelerator(options)
            score = "images=labelled", "radius=0", "max_samples=32"
            for name, more in {"check": (), "score": score}.items():
                taken = command(*shared, *more, f"output_dir={name}", cwd=folder)
                page = (folder / name / "report.html").stat().st_size
                row += [f"{taken:.1f}", f"{page / 1e6:.1f}"]
        rows.append([*row, f"{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.2f}"])
    headers = ["classes", "photos", "check, s", "its page, MB", "score, s", "its page, MB", "GB"]
    show("A user's folders, with checkpoint=cifar_fs", headers, rows)
