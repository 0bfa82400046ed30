import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fewshot_cert import SmoothedClassifier, read_image
from fewshot_cert.images.reader import read_exactly
from tests.toys import centred

SHAPES = {
    "width": st.integers(1, 22),
    "height": st.integers(1, 22),
    "size": st.integers(2, 8),
    "channels": st.sampled_from([1, 3]),
    "frame": st.sampled_from(["whole", "crop"]),
    "bands": st.sampled_from([(), (3,)]),
}


def jacobian(shape, **reading):
    """Of the reader, at mid-grey, where nothing is clamped."""
    columns = []
    for place in np.ndindex(shape):
        (pixels := np.full(shape, 128, np.uint8))[place] += 64
        columns.append(
            (read_exactly(Image.fromarray(pixels), **reading).pixels - 128 / 255).ravel()
        )
    return np.array(columns, np.float64).T * 255 / 64


@given(**SHAPES)
def test_the_stretch_is_the_norm_of_the_readers_map(width, height, bands, **reading):
    shape = (height, width, *bands)
    stretch = read_exactly(Image.fromarray(np.zeros(shape, np.uint8)), **reading).stretch
    assert stretch == pytest.approx(np.linalg.norm(jacobian(shape, **reading), 2), rel=1e-4)


@pytest.mark.parametrize("frame", ["whole", "crop"])
def test_exact_reading_differs_from_the_usual_by_rounding(frame):
    photo = Image.linear_gradient("L").resize((301, 200)).convert("RGB")
    exact = read_exactly(photo, size=16, channels=3, frame=frame)
    assert abs(255 * exact.pixels - read_image(photo, size=16, frame=frame)).max() <= 1.01


def test_the_worst_change_to_a_file_breaks_only_outside_its_radius():
    classifier = SmoothedClassifier(centred(), 0.1, image_size=2, channels=1)
    dark, light = (Image.new("L", (60, 40), level) for level in (100, 155))
    classifier.enroll([dark, light], ["dark", "light"])
    query = np.full((40, 60), 120.0)
    (found,) = classifier.certify(Image.fromarray(query.astype(np.uint8)), n=4000, seed=0)
    assert found.file_radius > 20 * found.radius

    def label(share):  # brightening every pixel alike heads straight for the boundary
        changed = query + share * found.file_radius * 255 / np.sqrt(query.size)
        dithered = np.floor(changed + np.random.default_rng(0).random(query.shape))
        return classifier.predict(Image.fromarray(dithered.astype(np.uint8)), seed=0)[0]

    assert label(0.99) != "light" == label(1.5)
    assert classifier.certify(torch.zeros(1, 1, 2, 2))[0].file_radius is None
