"""The error that every refusal raises, and the words that go into its message."""


class InputError(ValueError):
    """A setting, file, image or model that can't be used. The message says why, and the way out."""


def readable(name: str) -> str:
    """A file's name as UTF-8 spells it, even if Python read it under an ASCII locale."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
