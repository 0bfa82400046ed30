"""The pixels are those that a viewer shows, or else the file is refused."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps

from fewshot_cert import InputError, read_image

LEVELS = np.add.outer(np.arange(24) * 7, np.arange(32) * 3).astype(np.uint8)
GREY = Image.fromarray(LEVELS)
COLOUR = Image.merge("RGB", (GREY, ImageOps.mirror(GREY), ImageOps.invert(GREY)))
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def gap(first, second):
    return abs(read_image(first, size=16).astype(int) - read_image(second, size=16)).max()


def test_a_subject_at_the_edge_stays_in_the_frame():
    photo = Image.new("RGB", (448, 200), "white")
    photo.paste("red", (0, 0, 80, 200))
    assert read_image(photo, size=16)[1].min() == 0
    assert read_image(photo, size=16, frame="crop").min() == 255


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_shallow_data_in_sixteen_bits_are_refused(kind, bits):
    shallow = Image.fromarray(LEVELS.astype(np.uint16) << bits - 8)
    with pytest.raises(InputError, match="14 bits or fewer"):
        read_image(encoded(shallow, kind), size=16)


def test_shallow_colour_data_are_refused_too():
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    def png(shift):
        rows = (np.asarray(COLOUR).astype(np.uint16) << shift).astype(">u2")
        header = chunk(b"IHDR", struct.pack(">2I5B", 32, 24, 16, 2, 0, 0, 0))
        data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
        return b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b"")

    assert gap(png(8), COLOUR) == 0
    with pytest.raises(InputError, match="14 bits or fewer"):
        read_image(png(4), size=16)


def test_depths_that_are_not_in_doubt_are_read():
    twelve = Image.fromarray(LEVELS.astype(np.uint16) << 4)
    assert gap(encoded(twelve, "TIFF", tiffinfo={281: 4095}), GREY) == 0
    wide = Image.fromarray(LEVELS.astype(np.int32))
    assert gap(wide, GREY) == gap(encoded(wide, "TIFF"), GREY) == 0
    dark = LEVELS // 8
    assert gap(Image.fromarray(dark.astype(np.uint16) * 257), Image.fromarray(dark)) == 0


def test_white_is_zero_is_not_read_as_a_negative():
    tiff = encoded(Image.fromarray(65535 - LEVELS.astype(np.uint16) * 257), "TIFF")
    black, white = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    assert black in tiff
    assert gap(tiff.replace(black, white), GREY) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_white_subject_on_nothing_is_laid_on_black(mode):
    logo = Image.new("RGBA", (16, 16), (255, 255, 255, 0))
    logo.paste((255, 255, 255, 255), (4, 4, 12, 12))
    pixels = read_image(encoded(logo.convert(mode), "PNG"), size=16)
    assert (pixels[:, 0, 0].max(), pixels[:, 8, 8].min()) == (0, 255)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "mode"), [("TIFF", "L"), ("TIFF", "RGBA"), ("PNG", "RGB")])
def test_every_orientation_is_undone_by_path_and_as_a_pil_image(tmp_path, orientation, kind, mode):
    undo = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}.get(orientation)
    upright, exif = COLOUR.convert(mode), Image.Exif()
    exif[0x0112] = orientation
    stored = upright if undo is None else upright.transpose(undo)
    stored.save(path := tmp_path / "photo", kind, exif=exif)
    with Image.open(path) as opened:
        assert gap(path, upright) == gap(opened, upright) == gap(opened, path) == 0
        assert opened.filename == str(path)


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "AVIF"])
def test_a_stack_or_animation_is_refused_but_a_chosen_frame_is_read(kind):
    content = encoded(ImageOps.invert(COLOUR), kind, save_all=True, append_images=[COLOUR])
    with pytest.raises(InputError, match="several frames or pages"):
        read_image(content, size=16)
    (opened := Image.open(io.BytesIO(content))).seek(1)
    assert gap(opened, COLOUR) < 24


def test_a_phones_extra_pictures_are_passed_over():
    content = encoded(COLOUR, "MPO", save_all=True, append_images=[ImageOps.invert(COLOUR)])
    assert gap(content, COLOUR) < 16


def wide_gamut():
    """sRGB's profile, with red and green exchanged."""
    profile = SRGB.tobytes().replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ")
    return profile.replace(b"?XYZ", b"gXYZ")


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_a_colour_profile_is_applied(mode):
    red, green, blue = COLOUR.split()
    exchanged = Image.merge("RGB", (green, red, blue)).convert(mode)
    assert gap(encoded(exchanged, "PNG", icc_profile=wide_gamut()), COLOUR) <= 1


@pytest.mark.parametrize("profile", [SRGB.tobytes(), b"damaged"], ids=["sRGB", "damaged"])
def test_other_profiles_change_nothing(profile):
    assert gap(encoded(COLOUR, "PNG", icc_profile=profile), COLOUR) == 0


def heic(image, **options):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=95, chroma=444, **options)
    return file.getvalue()


def test_what_phones_save_is_read_upright():
    exif, turned = Image.Exif(), COLOUR.rotate(90, expand=True)
    exif[0x0112] = 6
    assert gap(heic(COLOUR), COLOUR) < 8
    assert gap(heic(turned, exif=exif.tobytes()), COLOUR) < 8
    assert gap(encoded(turned, "AVIF", exif=exif, quality=95, subsampling="4:4:4"), COLOUR) < 8
    assert "HEIF" not in Image.OPEN


def test_hdr_is_refused():
    with pytest.raises(InputError, match="HDR"):
        read_image(heic(COLOUR, color_primaries=9, transfer_characteristics=16), size=16)


@pytest.mark.parametrize("image", [None, LEVELS, 3, "nowhere.jpg", "."])
def test_what_is_no_image_is_refused(image):
    with pytest.raises(InputError, match="can't read the image"):
        read_image(image, size=16)
