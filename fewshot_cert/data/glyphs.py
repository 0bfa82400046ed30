"""A data set that needs no download: characters drawn in the fonts that matplotlib ships."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fewshot_cert.data.source import Picture, Source

# One class a word. A word's characters look alike once each is scaled to fill the image.
CLASSES = """
    AΑА BΒВ CcСс D EΕЕ F G HΗН IlΙІ J KΚКκ L MΜМ NΝ Oo0Оо PΡР Q R Ss TΤТτ Uuυ Vvν Ww XxΧ× YΥyγ ZzΖ
    a b d e f g h i j k m nη pρ q r t 1 2 3З 4 5 6 7 8 9
    ΓГ Δ Θθ Λ Ξ ΠП Σ ΦФ Ψψ Ω α βß δ ε ζ λ μ ξ π ς σ φ ω
    Б Д Ж И Л Ц Ч ШЩ Ы ЬЪ Э Ю Я Є Ђ Љ Њ
    # $ % & ( ) * + < = > ? @ [ ] { } ~ ¢ £ ¤ ¥ § © ¬ ± ¶ ¿ Æ Ø Þ æ ð ÷ Ł Œ † ‡ € « »
""".split()  # noqa: SIM905

_FONTS = (
    *(f"DejaVuSans{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSansMono{style}" for style in ("", "-Bold", "-Oblique", "-BoldOblique")),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
)
_POSES = 3
_SPLIT_CYCLE = ("train", "test", "train", "val", "train")


def glyph_source(image_size: int) -> Source:
    signature = repr((CLASSES, _FONTS, _POSES, version("matplotlib"), version("pillow")))
    size = len(CLASSES) * len(_FONTS) * _POSES
    return Source("glyphs", signature, partial(_pictures, image_size), size)


def _pictures(image_size: int) -> Iterator[Picture]:
    import matplotlib  # only a first run pays for this import

    folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    fonts = {name: ImageFont.truetype(folder / f"{name}.ttf", 2 * image_size) for name in _FONTS}
    for index, characters in enumerate(CLASSES):
        label, split = unicodedata.name(characters[0]), _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)]
        rng = np.random.default_rng(index)
        for name, font in fonts.items():
            for pose in range(_POSES):
                character = characters[rng.integers(len(characters))]
                image = _draw(character, font, rng)
                yield Picture(label, f"{name}/U+{ord(character):04X}/{pose}", image, split)


def _draw(character: str, font: ImageFont.FreeTypeFont, rng: np.random.Generator) -> Image.Image:
    """White on black, slightly turned, scaled and shifted."""
    left, top, right, bottom = font.getmask(character).getbbox()
    side = round(max(right - left, bottom - top) / rng.uniform(0.65, 0.85))
    canvas = Image.new("L", (3 * int(font.size),) * 2)
    ImageDraw.Draw(canvas).text((canvas.width // 2,) * 2, character, 255, font, anchor="mm")
    left, top, right, bottom = canvas.getbbox() or (0, 0, 1, 1)
    x, y = np.array([left + right - side, top + bottom - side]) / 2 + side * rng.uniform(
        -0.06, 0.06, 2
    )
    square = canvas.crop((round(x), round(y), round(x) + side, round(y) + side))
    return square.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
