"""The shortcuts that spare most rivals, against working out every rival in full."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.bounds.intervals import clopper_pearson_lower, hoeffding_width, survival_band
from fewshot_cert.bounds.radii import median_radius, probit_radius, quantile_radius
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.certifiers.pairwise import least_of_larger, weakest
from fewshot_cert.smoothing.fitted import LinearHead
from fewshot_cert.smoothing.margins import Draws
from fewshot_cert.smoothing.stopping import StoppingRule

CLASSES = 30


def in_full(bound, head, embeddings, spending):
    """Class 0's radius, or None unless it passes against every rival."""
    rivals, n, level = head.rivals(0), spending.looks[0], spending.look_level
    test, radii = WinTest(spending.win_level / CLASSES, spending.max_samples), []
    for k, distance, t in zip(rivals.classes, rivals.distances, rivals.thresholds, strict=True):
        z = (embeddings @ (head.weights[0] - head.weights[k]) / distance).numpy()
        bets, against = (np.where(z > t, 1.0, -1.0), 0.0) if bound == "median" else (z, t)
        if not test.passes(bets, against):
            return None
        if bound == "median":
            look = median_radius(clopper_pearson_lower((z[:n] > t).sum(), n, level))
        elif bound == "probit":
            look = probit_radius(z[:n].mean() - hoeffding_width(n, level, span=2), t)
        else:
            ranks, survival = survival_band(n, level)
            _, look = quantile_radius(np.sort(z[:n])[None, ranks - 1], survival, np.array([t]))
        radii.append(max(look, probit_radius(test.lower_mean(bets, against), against)))
    return min(radii)


@pytest.mark.parametrize("bound", ["quantile", "probit", "median"])
def test_the_label_and_radius_are_those_of_every_rival_in_full(bound):
    certifier, named = CERTIFIERS[bound], 0
    for seed in range(24):
        generator = torch.Generator().manual_seed(seed)
        weights, noise = torch.randn(CLASSES + 400, 6, generator=generator).split([CLASSES, 400])
        weights = functional.normalize(weights).double()
        # Unequal spreads, so that the rival with the least lead is often not the hardest.
        spreads = torch.rand(6, generator=generator) ** 2 * (1 + seed % 3) / 2
        embeddings = functional.normalize(weights[0] + spreads * noise)
        head = LinearHead(weights, 0.05 * noise[:CLASSES, 0], range(CLASSES))
        spending, draws = (
            certifier.spending(StoppingRule(n=(20, 100)[seed % 2], max_samples=400)),
            Draws(head),
        )
        for count in (100, 160, 400):
            draws.extend(embeddings[draws.count : count])
            expected = in_full(bound, head, embeddings[:count], spending)
            assert (certifier.winner(draws, spending) == 0) == (expected is not None)
            if expected is not None:
                assert certifier.radius(draws, 0, spending) == pytest.approx(expected, abs=1e-8)
                named += 1
    assert 10 < named < 70


@pytest.mark.parametrize("bound", ["quantile", "median"])
def test_a_rival_that_only_its_spread_makes_hard_still_blocks_the_label(bound):
    weights = torch.tensor([[0.0, 0], [-1, 0], [0, -1]], dtype=torch.float64)
    steady, wild = np.full(200, 0.3), np.tile([0.95, 0.95, 0.95, -0.1, -0.1, -0.95, 0.95, -0.1], 25)
    draws = Draws(LinearHead(weights, torch.zeros(3), "abc"))
    draws.extend(torch.tensor(np.stack([steady, wild], axis=1)[:64]))
    assert draws.margins(0, 64).rough_means().argmin() == 0
    assert CERTIFIERS[bound].winner(draws, CERTIFIERS[bound].spending(StoppingRule())) is None


@given(st.lists(st.tuples(*[st.sampled_from([0, 0.3, 0.5, 0.9, 1])] * 3), min_size=1, max_size=8))
@settings(max_examples=200)
def test_the_search_finds_the_least_of_the_larger_radii(rivals):
    first, second, shares = np.array(rivals, dtype=float).T
    least = least_of_larger(
        len(rivals),
        lambda among: weakest(first[among]),
        lambda rival, known: max(known, second[rival]),
        lambda: shares * second,
    )
    assert least == np.maximum(first, second).min()
