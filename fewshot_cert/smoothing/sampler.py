"""Clean and noisy embeddings of images."""

from collections.abc import Callable

from torch import Tensor, nn

from fewshot_cert.encoders.fingerprint import fingerprint
from fewshot_cert.encoders.inference import InferenceEncoder
from fewshot_cert.errors import InputError
from fewshot_cert.smoothing.arguments import is_number
from fewshot_cert.smoothing.images import unit_pixels
from fewshot_cert.smoothing.noise import NoiseStream, derived_seed

NoisyEmbeddings = Callable[[int, int], Tensor]
"""(start, stop) → the embeddings f(x + ε) of those draws."""


class Sampler:
    """An encoder and a noise level: everything that the draws depend on but the image and seed."""

    def __init__(self, encoder: nn.Module, sigma: float, *, batch_size: int | None = None) -> None:
        if not (is_number(sigma) and sigma > 0):
            raise InputError(f"`sigma` must be a positive number, got {sigma!r}")
        self.sigma = float(sigma)
        self.encoder = InferenceEncoder(encoder, batch_size=batch_size)

    def clean(self, images: Tensor) -> Tensor:
        """The embeddings f(x) of a batch."""
        self.encoder.prepare(unit_pixels(images[0]), self.sigma)
        batches = images.split(self.encoder.batch_size(images.shape[1:]))
        return self.encoder.embed(map(unit_pixels, batches))

    def noisy(self, image: Tensor, *, seed: int, repeat: int = 0) -> NoisyEmbeddings:
        """The draws for a query, keyed by its pixels. Each `repeat` gives independent ones."""
        image = unit_pixels(image).to(self.encoder.device)
        self.encoder.prepare(image, self.sigma)
        key = derived_seed(seed, "query", fingerprint([image]), repeat)
        stream = NoiseStream(key, image.shape, image.device)
        step = self.encoder.batch_size(image.shape)

        def embeddings(start: int, stop: int) -> Tensor:
            batches = (
                stream.add_to(image, self.sigma, first, min(first + step, stop))
                for first in range(start, stop, step)
            )
            return self.encoder.embed(batches, spot_check=start == 0)

        return embeddings
