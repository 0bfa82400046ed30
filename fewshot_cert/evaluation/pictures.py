"""Images as JSON, at eight bits a channel: for showing, not for measuring."""

import base64

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fewshot_cert.evaluation.tasks import Json


def packed(image: Tensor) -> Json:
    pixels = (255 * image.clamp(0, 1)).round().byte().cpu().numpy()
    return {"shape": list(pixels.shape), "pixels": base64.b64encode(pixels.tobytes()).decode()}


def unpacked(picture: Json) -> NDArray[np.uint8]:
    """Of shape (C, H, W)."""
    return np.frombuffer(base64.b64decode(picture["pixels"]), np.uint8).reshape(picture["shape"])
