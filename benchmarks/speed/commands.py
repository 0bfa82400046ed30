"""The commands, from start to exit, with the shipped weights and default settings."""

from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.speed.subjects import WAYS, patterns
from benchmarks.speed.timing import Options, accelerator, command, show

SHOTS, PHOTOS = 5, 100
ON_PHOTOS = "checkpoint=mini_imagenet", "support=support"
ON_GLYPHS = "checkpoint=omniglot", "dataset=glyphs", "ways=5"


def write_photos(folder: Path) -> None:
    """Five classes of 640×480 JPEG files, and new ones that are like them."""
    pixels = (255 * patterns(WAYS, 84)).byte().permute(0, 2, 3, 1).numpy()
    pictures = [Image.fromarray(image).resize((640, 480)) for image in pixels]
    for number in range(PHOTOS):
        names = f"new/{number}.jpg", f"support/{number % WAYS}/{number}.jpg"
        for name in names[: 1 + (number < WAYS * SHOTS)]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            pictures[number % WAYS].save(folder / name, quality=90 - number // WAYS)


def report(options: Options) -> None:
    device = accelerator(options)
    cases = {
        "`fewshot-certify`, one photo": ("certify", *ON_PHOTOS, device, "images=new/0.jpg"),
        f"`fewshot-certify`, {PHOTOS} photos": ("certify", *ON_PHOTOS, device, "images=new"),
        **{f"`fewshot-{name} --help`": (name, "--help") for name in ("train", "certify", "report")},
        "`fewshot-certify`, 5 queries of a data set": ("certify", *ON_GLYPHS, device, "episodes=1"),
        "the same with `analysis=attacks`, at one radius": (
            *("certify", *ON_GLYPHS, device, "episodes=1"),
            *("analysis=attacks", "attacks.radii=[0.5]"),
        ),
        "`fewshot-report` on those two runs": ("report", "outputs", "--output=report"),
        "`fewshot-train experiment=quick`": ("train", device, "experiment=quick"),
    }
    with TemporaryDirectory() as scratch:
        write_photos(folder := Path(scratch))
        command("certify", *ON_GLYPHS, "episodes=1", "n=32", "output_dir=warm", cwd=folder)
        rows = [
            [name, f"{command(*cases[name], cwd=folder):.1f}"]
            for name in options.among(list(cases))
        ]
    show("Commands", ["command", "seconds"], rows)
