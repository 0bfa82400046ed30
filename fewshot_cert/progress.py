"""The progress bar of long work."""

import sys

from tqdm import tqdm


def progress_bar(description: str, total: float | None, *, shown: bool = True) -> tqdm:
    """A bar on standard error that appears only once the work has lasted two seconds."""
    return tqdm(
        desc=description,
        total=total,
        disable=not shown,
        delay=2,
        leave=False,
        mininterval=0.2 if sys.stderr.isatty() else 20,  # spare log files
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}" if total else None,
    )
