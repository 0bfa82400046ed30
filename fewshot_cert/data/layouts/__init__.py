"""The ways in which copies of data sets lie on disk.

A layout is a function of a folder and the benchmark's classes (none for a user's own images). It
gives a Source, or None if the folder doesn't have that layout.
"""

from collections.abc import Callable, Mapping
from pathlib import Path

from fewshot_cert.data.source import Source

Known = Mapping[str, str]  # a benchmark's classes, each with its split
Layout = Callable[[Path, Known], Source | None]
