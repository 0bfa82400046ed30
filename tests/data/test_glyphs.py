import numpy as np
import pytest

from fewshot_cert.data.glyphs import CLASSES


def test_the_splits_share_no_class_and_no_character(glyphs):
    labels = [label for split in glyphs.splits.values() for label in split.classes]
    assert len(labels) == len(set(labels)) == len(CLASSES)
    assert len(set("".join(CLASSES))) == len("".join(CLASSES))
    assert min(len(split.classes) for split in glyphs.splits.values()) >= 20


@pytest.mark.parametrize("alike", ["AΑА", "Oo0", "Il", "Ss", "3З"])
def test_look_alikes_are_one_class(alike):
    assert any(set(alike) <= set(characters) for characters in CLASSES)


def test_no_two_classes_look_the_same(glyphs):
    means = [
        split.pixels(images).float().mean(dim=0).flatten()
        for split in glyphs.splits.values()
        for images in split.classes.values()
    ]
    assert np.triu(np.corrcoef(np.stack(means)), 1).max() < 0.98
