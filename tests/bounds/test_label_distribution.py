from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from fewshot_cert.bounds.randomized import (
    largest_entropy,
    mean_probability_upper,
    probability_box,
    top_two,
)


@given(st.lists(st.floats(0, 1) | st.just(1.0), min_size=1, max_size=8), st.floats(0.01, 0.9))
def test_the_pooled_bound_covers_unequal_probabilities_exactly(probabilities, level):
    n, law = len(probabilities), reduce(np.convolve, ([1 - p, p] for p in probabilities), [1])
    missed = [mean_probability_upper(k, n, level) < np.mean(probabilities) for k in range(n + 1)]
    assert law[missed].sum() <= level + 1e-12


def test_the_pooled_bound_covers_one_doubtful_draw_among_sure_ones():
    # The one failure has a chance just above the level. Plain Clopper–Pearson would miss.
    assert mean_probability_upper(9, 10, 0.2) >= np.mean([1] * 9 + [0.799])


def test_the_box_and_what_follows_from_it_cover_all_rows_at_once():
    rng, truth = np.random.default_rng(0), np.array([[0.4, 0.4, 0.2], [0.9, 0.09, 0.01]] * 5)
    misses = 0
    for counts in rng.multinomial(200, truth, size=(150, len(truth))):
        lower, upper = probability_box(counts, 200, 0.2)
        if ((lower <= truth) & (truth <= upper)).all():
            first, second = top_two(lower, upper)
            assert (first <= truth[:, 0]).all()
            assert (second >= truth[:, 1]).all()
            assert (largest_entropy(lower, upper) >= entropy(truth, axis=1)).all()
        else:
            misses += 1
    assert 0 < misses <= 0.2 * 150


@pytest.mark.parametrize(
    ("lower", "upper", "flattest"),
    [
        ([0, 0, 0], [1, 1, 1], [1 / 3] * 3),
        ([0.6, 0, 0], [1, 1, 0.1], [0.6, 0.3, 0.1]),
        ([1, 0, 0], [1, 0, 0], [1, 0, 0]),
    ],
)
def test_the_largest_entropy_is_that_of_the_flattest_distribution(lower, upper, flattest):
    found = largest_entropy(np.array(lower, float), np.array(upper, float))
    assert found == pytest.approx(entropy(flattest))
