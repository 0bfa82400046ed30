"""Each inequality about the randomized classifier, on distributions where both sides are exact."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import trapezoid
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, ndtr, softmax
from scipy.stats import entropy, norm

from fewshot_cert.bounds import randomized as bounds
from fewshot_cert.bounds.randomized import (
    gaussian_mode_radius,
    gaussian_renyi,
    gaussian_total_variation,
    generalisation_gap,
    greedy_cover,
    rademacher_bound,
    total_variation_from_renyi,
    total_variation_mode_radius,
)

ROUNDING = 1e-9
generators = st.integers(0, 2**32).map(np.random.default_rng)
radii, orders = st.floats(0.01, 4), st.floats(1.01, 30)


def renyi(p, q, order):
    return logsumexp(order * np.log(p) + (1 - order) * np.log(q), axis=-1) / (order - 1)


def total_variation(p, q):
    return np.abs(p - q).sum(axis=-1) / 2


def random_pair(rng, images):
    """Distributions at some images, and at their neighbours: sharp or flat, near or far."""
    logits = rng.uniform(0, 6) * rng.normal(size=(images, rng.integers(2, 6)))
    moved = logits + 10 ** rng.uniform(-2, 1) * rng.normal(size=logits.shape)
    return softmax(logits, axis=1), softmax(moved, axis=1)


def stripes(rng, classes=3):
    """m(x) for x on a line, in units of σ, of a classifier that is constant on random stripes."""
    edges = np.concatenate([[-np.inf], np.sort(rng.normal(0, 1.5, classes + 1)), [np.inf]])
    labels = np.eye(classes)[rng.permutation(np.arange(classes + 2) % classes)]
    return lambda x: np.diff(ndtr(edges - np.asarray(x)[..., None])) @ labels


@pytest.mark.parametrize(("radius", "order"), [(0.1, 1.5), (1, 2), (2.5, 5)])
def test_the_gaussian_divergences_match_numerical_integration(radius, order):
    x = np.linspace(-25, 25, 50_001)
    log_p, log_q = norm.logpdf(x, radius), norm.logpdf(x)
    p, q = np.exp(log_p), np.exp(log_q)
    moment = trapezoid(np.exp(order * log_p + (1 - order) * log_q), x)
    assert gaussian_total_variation(radius) == pytest.approx(trapezoid(abs(p - q), x) / 2, 1e-5)
    assert gaussian_renyi(radius, 1) == pytest.approx(trapezoid(p * (log_p - log_q), x))
    assert gaussian_renyi(radius, order) == pytest.approx(np.log(moment) / (order - 1))


@given(generators, radii, orders)
def test_no_classifier_moves_further_than_its_noise(rng, radius, order):
    law, x = stripes(rng), rng.normal(size=20) / 2
    assert total_variation(law(x), law(x + radius)).max() <= gaussian_total_variation(radius)
    assert renyi(law(x + radius) + 1e-15, law(x) + 1e-15, order).max() <= gaussian_renyi(
        radius, order
    )


@given(generators, orders)
def test_a_renyi_divergence_bounds_the_total_variation(rng, order):
    p, q = random_pair(rng, 200)
    for divergence in (entropy(p, q, axis=1), renyi(p, q, order)):
        implied = total_variation_from_renyi(np.maximum(divergence, 0) + 1e-14)
        assert (total_variation(p, q) <= implied + ROUNDING).all()


def test_the_implied_total_variation_is_tight_for_nearby_fair_coins():
    assert total_variation_from_renyi(entropy([0.51, 0.49], [0.5, 0.5])) == pytest.approx(
        0.01, 1e-3
    )


@given(generators, st.integers(1, 4), orders)
def test_each_divergence_bounds_the_adversarial_risk(rng, images, order):
    clean, attacked = random_pair(rng, images)
    for truth in range(clean.shape[1]):
        risk, adversarial = (np.delete(m, truth, 1).sum(axis=1).mean() for m in (clean, attacked))
        found = (
            bounds.total_variation_risk(risk, total_variation(attacked, clean).max()),
            bounds.renyi_risk(risk, renyi(attacked, clean, order).max(), order),
            bounds.entropy_risk(
                risk, entropy(clean, attacked, axis=1).max(), entropy(clean, axis=1)
            ),
        )
        assert adversarial <= min(found) + ROUNDING


@given(st.floats(1e-6, 1), radii)
def test_no_order_beats_the_best_one(risk, radius):
    every = np.append(np.geomspace(1, 1e3, 500), bounds.best_renyi_order(risk, radius))
    found = bounds.renyi_risk(risk, gaussian_renyi(radius, every), every)
    assert found[-1] <= found.min() + ROUNDING


@given(generators, radii)
def test_the_gaussian_bounds_lie_between_the_truth_and_the_other_bounds(rng, radius):
    law, x, at = stripes(rng), rng.normal(size=5), np.array([radius])
    risks = 1 - law(x)[:, 0]
    truth = (1 - law(x + np.linspace(-radius, radius, 41)[:, None])[..., 0]).max(axis=0).mean()
    risk, order = risks.mean(), bounds.best_renyi_order(risks.mean(), at)
    others = (
        bounds.total_variation_risk(risk, gaussian_total_variation(at)),
        bounds.renyi_risk(risk, gaussian_renyi(at, order), order),
    )
    pooled, each = (bounds.gaussian_risk(r, at).item() for r in (np.array([risk]), risks))
    assert np.diff([truth, each, pooled, min(others).item()]).min() >= -ROUNDING


def test_the_gaussian_bound_is_exact_for_a_half_space():
    x = np.array([0.3, 2.0])
    assert bounds.gaussian_risk(ndtr(-x), np.array([0.7])) == pytest.approx(ndtr(0.7 - x).mean())


@given(generators)
def test_the_mode_holds_within_both_radii(rng):
    law, x = stripes(rng), rng.normal(size=20)
    second, first = np.sort(law(x))[:, -2:].T
    smaller, larger = (
        total_variation_mode_radius(first, second),
        gaussian_mode_radius(first, second),
    )
    assert 2 * gaussian_total_variation(smaller) == pytest.approx(first - second)
    assert (smaller <= larger + ROUNDING).all()
    nearby = x + np.linspace(-0.999, 0.999, 21)[:, None] * larger
    assert (law(nearby).argmax(axis=-1) == law(x).argmax(axis=-1)).all()


@given(generators, radii)
def test_the_cover_covers_with_centres_that_are_apart(rng, radius):
    points = rng.normal(size=(30, 2))
    centres = points[greedy_cover(points, radius)]
    assert cdist(points, centres).min(axis=1).max() <= radius
    assert (cdist(centres, centres) <= radius).sum() == len(centres)


@given(generators, st.floats(0.01, 0.5))
def test_the_rademacher_bound_holds_for_a_family_of_classifiers(rng, radius):
    x, y = rng.choice([-1.0, 1.0], 10) + rng.normal(0, 0.02, 10), rng.integers(2, size=10)
    losses = np.array([1 - stripes(rng, 2)(x)[np.arange(10), y] for _ in range(40)])
    signs = np.array(list(product((-1, 1), repeat=10)))
    complexity = (signs @ losses.T).max(axis=1).mean() / 10
    balls = greedy_cover(x[:, None], radius).sum()
    assert complexity <= rademacher_bound(balls, 2, 10, gaussian_total_variation(radius))


@given(generators)
def test_the_generalisation_gap_holds_for_the_classifier_that_fits_best(rng):
    n, places = 2000, 20  # far apart, with labels that are fair coins, so every true risk is ½
    counts = rng.multinomial(n, np.full(2 * places, 0.5 / places)).reshape(places, 2)
    gap = generalisation_gap(rademacher_bound(places, 2, n, 0.0), n, 0.01)
    assert 0.5 - counts.min(axis=1).sum() / n <= gap < 0.5
