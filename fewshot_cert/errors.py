"""The error that every refusal raises."""


class InputError(ValueError):
    """A setting, file, image or model that can't be used. The message says why, and the way out."""
