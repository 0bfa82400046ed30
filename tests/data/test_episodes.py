import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

from fewshot_cert.data.episodes import Episodes


def episodes(glyphs, **changes):
    options = {"ways": 5, "shots": 3, "queries": 2, "seed": 0} | changes
    return Episodes(glyphs.splits["test"], **options)


def test_an_episode_holds_distinct_images_of_its_classes(glyphs):
    episode = episodes(glyphs)[0]
    assert (episode.support.shape, episode.query.shape) == ((5, 3), (5, 2))
    assert len({*episode.support.flat, *episode.query.flat}) == 25
    for label, support, query in zip(episode.labels, episode.support, episode.query, strict=True):
        assert {*support, *query} <= set(glyphs.splits["test"].classes[label])


def test_episodes_depend_on_seed_and_number_and_on_no_global_state(glyphs):
    def global_states():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), numpy_state, torch.get_rng_state().tolist()))

    before = global_states()
    query = episodes(glyphs)[7].query
    assert global_states() == before
    assert np.array_equal(episodes(glyphs)[7].query, query)
    assert not np.array_equal(episodes(glyphs)[8].query, query)
    assert not np.array_equal(episodes(glyphs, seed=1)[7].query, query)


def test_queries_do_not_depend_on_the_shots(glyphs):
    one, five = episodes(glyphs, shots=1)[3], episodes(glyphs, shots=5)[3]
    assert np.array_equal(one.query, five.query)
    assert np.array_equal(one.support, five.support[:, :1])


def test_too_few_classes_or_images_are_refused_with_the_numbers(glyphs):
    with pytest.raises(ValueError, match=r"test split has \d+ classes, but a 99-way"):
        episodes(glyphs, ways=99)
    with pytest.raises(ValueError, match=r"class '.+' has 48 images, but 47 shots \+ 2 queries"):
        episodes(glyphs, shots=47)


def test_one_alphabet_keeps_to_an_alphabet_and_rotation_that_has_enough_characters(glyphs):
    names = [
        f"{alphabet}/character{number}{turn}"
        for alphabet, size in (("Greek", 4), ("Latin", 3), ("Tiny", 2))
        for number in range(size)
        for turn in ("", "/turned90")
    ]
    train = glyphs.splits["train"]
    split = replace(train, classes=dict(zip(names, train.classes.values(), strict=False)))
    options = {"shots": 1, "queries": 1, "seed": 0, "one_alphabet": True}
    series = Episodes(split, ways=3, **options)
    kinds = [{(name[:5], "turned" in name) for name in series[n].labels} for n in range(40)]
    assert {len(kind) for kind in kinds} == {1}
    assert set.union(*kinds) == {
        (a, turned) for a in ("Greek", "Latin") for turned in (False, True)
    }
    with pytest.raises(ValueError, match="no alphabet of the train split has 5"):
        Episodes(split, ways=5, **options)
