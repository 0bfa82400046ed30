"""From any mode, depth and colour profile to the 8-bit sRGB that a person sees."""

import io
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

_LEAST_SIXTEEN_BIT = 2**14  # if no value reaches this, the data may have fewer bits
_FEWER_BITS = (
    "its 16-bit values are all so low that they may be data of 14 bits or fewer, and it doesn't "
    "say which"
)
# Of ITU-T H.273, which HEIC uses in place of a profile.
_PRIMARIES_LIKE_SRGB, _HDR_CURVES = (1, 2, 5, 6), (16, 18)
_NEAR_WHITE, _MOSTLY, _SOME = 240, 0.9, 0.05
_PROFILE_MODES = {"RGB ": "RGB", "CMYK": "CMYK", "GRAY": "L"}


def has_deep_colour(image: Image.Image) -> bool:
    """Whether Pillow will keep only the high byte of each value. Ask before it is loaded."""
    tiles = getattr(image, "tile", None) or ()
    return not image.mode.startswith("I") and any(";16" in str(tile[3]) for tile in tiles)


def in_srgb(image: Image.Image, *, deep_colour: bool) -> Image.Image:
    """Raises ValueError where the file leaves its levels or colours in doubt."""
    profile, coding = image.info.get("icc_profile"), image.info.get("nclx_profile")
    if coding and (
        coding["transfer_characteristics"] in _HDR_CURVES
        or not (profile or coding["color_primaries"] in _PRIMARIES_LIKE_SRGB)
    ):
        raise ValueError("it is in HDR, or has a wide gamut and no colour profile")
    if deep_colour and np.asarray(image)[..., :3].max() < _LEAST_SIXTEEN_BIT >> 8:
        raise ValueError(_FEWER_BITS)
    if image.mode.startswith("I") or image.mode == "F":  # `convert` would clip these at 255
        image = _eight_bit(image)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if profile and (transform := _to_srgb(profile, image.mode == "CMYK")):
        image = transform.apply(image.convert(transform.input_mode))
    if image.mode != "RGB":  # or it would be copied
        image = image.convert("RGB")
    return image if alpha is None else _on_a_background(image, alpha)


def _eight_bit(grey: Image.Image) -> Image.Image:
    values, tags = np.asarray(grey), getattr(grey, "tag_v2", {})
    clear = values == grey.info.get("transparency")
    shown = values[~clear]
    if not 0 <= shown.min(initial=0) <= shown.max(initial=0) <= (1 if grey.mode == "F" else 65535):
        raise ValueError("its pixels are neither 16-bit nor floats in [0, 1]")
    if grey.mode == "F":
        levels = np.rint(255 * values)
    else:
        stated = (*tags.get(ExifTags.Base.BitsPerSample, ()), 16)[0]
        for most in np.ravel(tags.get(ExifTags.Base.MaxSampleValue, ())).tolist():
            stated = int(most).bit_length() if most in (255, 1023, 4095, 16383) else stated
        levels = values >> _bits(shown, stated, is_wide=grey.mode == "I") - 8
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        levels = 255 - levels
    image = Image.fromarray(levels.astype(np.uint8))
    if clear.any():
        image.putalpha(Image.fromarray(~clear))
    return image


def _bits(values: NDArray, stated: int, *, is_wide: bool) -> int:
    """How many bits the data have, whatever holds them."""
    highest = int(values.max(initial=0))
    if stated < 16 and highest < 2**stated:
        return stated
    if is_wide and highest <= 255:  # ordinary levels, in numpy's default type
        return 8
    # Eight bits that were scaled up to 16 leave a pattern in the low ones.
    if highest >= _LEAST_SIXTEEN_BIT or not (values % 257).any():
        return 16
    raise ValueError(_FEWER_BITS)


@lru_cache(16)
def _to_srgb(profile: bytes, is_cmyk: bool) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes nothing, and for a damaged one, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _PROFILE_MODES[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, KeyError, ImageCms.PyCMSError):
        return None
    lattice = 51 * np.indices((6, 6, 6), np.uint8).reshape(3, 36, 6).transpose(1, 2, 0)
    probe = Image.fromarray(lattice).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if (mode == "CMYK") == is_cmyk and abs(change).max() > 1 else None


def _on_a_background(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """White, unless that would hide a white subject."""
    counts = image.convert("L").histogram(alpha)  # of the pixels that are not clear
    is_cut_out = 0 < sum(counts) < (1 - _SOME) * image.width * image.height
    hidden = is_cut_out and sum(counts[_NEAR_WHITE:]) > _MOSTLY * sum(counts)
    background = Image.new("RGBA", image.size, "black" if hidden else "white")
    return Image.alpha_composite(background, Image.merge("RGBA", (*image.split(), alpha))).convert(
        "RGB"
    )
