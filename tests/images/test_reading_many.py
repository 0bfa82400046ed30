import warnings

import numpy as np
import pytest
from PIL import Image

from fewshot_cert import InputError, read_image
from fewshot_cert.images.reader import read_images


@pytest.mark.parametrize("side", [8, 200], ids=["small files", "large files"])
def test_each_image_or_refusal_comes_in_its_turn(tmp_path, side):
    paths, rng = [str(tmp_path / f"{index}.png") for index in range(21)], np.random.default_rng(0)
    for path in paths[:-1]:
        Image.fromarray(rng.integers(256, size=(side, side, 3), dtype=np.uint8)).save(path)
    (tmp_path / "3.png").write_text("not an image")
    filters = list(warnings.filters)
    found = list(read_images(paths, size=16, frame="whole", channels=3))
    assert warnings.filters == filters
    for index, (path, image) in enumerate(zip(paths, found, strict=True)):
        if index in (3, 20):
            assert isinstance(image, InputError)
            assert path in str(image)
        else:
            assert np.array_equal(image, read_image(path, size=16))
