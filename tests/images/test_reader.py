import numpy as np
import pytest
from PIL import Image

from fewshot_cert.images.reader import read_image

RNG = np.random.default_rng(0)
COLOURS = RNG.integers(0, 256, (20, 3), np.uint8)
COLOUR = Image.fromarray(COLOURS[RNG.integers(0, 20, (30, 45))])
GREY = COLOUR.convert("L")


def saved(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return read_image(tmp_path / name, size=16)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, "RGB") for name in ("a.PNG", "a.bmp", "a.Tiff", "a.webp")),
        *((name, "RGBA") for name in ("a.png", "a.webp", "a.tif")),
        *((name, "P") for name in ("a.png", "a.gif", "a.bmp")),
        ("a.tif", "CMYK"),
    ],
)
def test_lossless_forms_of_a_colour_image_give_the_same_pixels(tmp_path, name, mode):
    image = COLOUR.quantize(256) if mode == "P" else COLOUR.convert(mode)
    assert np.array_equal(saved(tmp_path, image, name, lossless=True), read_image(COLOUR, size=16))


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_differs_only_by_its_compression(tmp_path, mode):
    pixels = saved(tmp_path, COLOUR.convert(mode), "a.JPG", quality=100, subsampling=0)
    assert abs(pixels.astype(int) - read_image(COLOUR, size=16)).max() <= 2


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("a.png", GREY),
        ("a.png", GREY.convert("LA")),
        ("a.png", Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)),
        ("a.tif", Image.fromarray((np.asarray(GREY).astype(np.uint16) * 257).astype(">u2"))),
        ("a.tif", Image.fromarray(np.asarray(GREY).astype(np.float32) / 255)),
    ],
)
def test_forms_of_a_grey_image_give_the_same_pixels(tmp_path, name, image):
    assert np.array_equal(saved(tmp_path, image, name), read_image(GREY.convert("RGB"), size=16))


def test_sixteen_bit_grey_and_colour_round_alike(tmp_path):
    """Pillow keeps the high byte of 16-bit colour."""
    deep = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 256 + 255)
    assert np.array_equal(saved(tmp_path, deep, "a.png"), read_image(GREY, size=16))


@pytest.mark.parametrize("name", ["a.png", "a.webp", "a.tif"])
def test_exif_rotation_is_undone(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = saved(tmp_path, COLOUR.rotate(90, expand=True), name, exif=exif, lossless=True)
    assert np.array_equal(pixels, read_image(COLOUR, size=16))


def test_clear_pixels_are_white_whatever_colour_they_hide(tmp_path):
    assert saved(tmp_path, Image.new("RGBA", (5, 5), (9, 0, 200, 0)), "a.png").min() == 255
    assert saved(tmp_path, Image.new("P", (5, 5)), "a.png", transparency=0).min() == 255
    assert saved(tmp_path, Image.new("I;16", (5, 5), 700), "a.png", transparency=700).min() == 255


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_the_central_square_is_kept_undistorted(shape):
    pixels = RNG.integers(0, 256, shape, np.uint8)
    centre = pixels[:, 16:24] if shape[0] == 8 else pixels[16:24]
    assert np.array_equal(
        read_image(Image.fromarray(pixels), size=8, channels=1, frame="crop"), centre[None]
    )


@pytest.mark.parametrize("keep", [0, 30, 400])
def test_an_unreadable_image_is_named(tmp_path, keep):
    COLOUR.save(tmp_path / "otter.png")
    (tmp_path / "otter.png").write_bytes((tmp_path / "otter.png").read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"can't read the image '.*otter\.png'"):
        read_image(tmp_path / "otter.png", size=16)


@pytest.mark.parametrize("side", [12_500, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    GREY.save(tmp_path / "huge.bmp")
    content = (tmp_path / "huge.bmp").read_bytes()
    (tmp_path / "huge.bmp").write_bytes(
        content[:18] + 2 * side.to_bytes(4, "little") + content[26:]
    )
    with pytest.raises(ValueError, match="past the limit of 150 megapixels"):
        read_image(tmp_path / "huge.bmp", size=16)


def test_a_malformed_exif_tag_neither_costs_the_photo_nor_its_rotation(tmp_path):
    exif, path = Image.Exif(), tmp_path / "photo.jpg"
    exif[0x010F], exif[0x0112] = "Maker", 3  # upside down
    Image.linear_gradient("L").save(path, exif=exif)
    maker, resolution = b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"  # the latter can't be text
    assert maker in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(maker, resolution))
    top, bottom = read_image(path, size=2, channels=1)[0, :, 0]
    assert top > bottom
