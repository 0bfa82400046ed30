"""The largest problems that are taken on."""

from fewshot_cert.errors import InputError

MOST_CLASSES = 100_000
LARGEST_N = 10_000_000
MOST_SAMPLES = 16 * LARGEST_N
_MOST_SCORES = 10**9  # of one image, at eight bytes each


def require_within_limits(*, classes: int, n: int | None = None) -> None:
    if classes > MOST_CLASSES:
        raise InputError(f"{classes:,} classes are past the limit of {MOST_CLASSES:,}: use fewer")
    if n and classes * n > _MOST_SCORES:
        raise InputError(
            f"{classes:,} classes × n = {n:,} is past the limit of {_MOST_SCORES:,} scores an "
            f"image: lower `n` to {_MOST_SCORES // classes:,}"
        )
