"""The levels that a call hands to its tests and intervals. Coverage alone can't see them."""

import numpy as np
import pytest

from fewshot_cert.bounds.betting import WinTest
from fewshot_cert.smoothing.certifiers import CERTIFIERS, cohen, mean, median, paper
from fewshot_cert.smoothing.stopping import StoppingRule
from tests.toys import between, enrolled

ALPHA, CLASSES, LIMIT = 0.01, 3, 3000
CALLS = {"predict": {}, "n": {"n": 100}, "radius": {"radii": (0.01, 0.04)}}


@pytest.fixture
def spent(monkeypatch):
    """The (sample size, level) of every use of a statistic."""
    uses = {"win test": set(), "distances": set(), "look": set()}

    def watch(owner, name, kind, read):
        real = getattr(owner, name)

        def watched(*args, **kwargs):
            uses[kind].add(read(*args))
            return real(*args, **kwargs)

        monkeypatch.setattr(owner, name, watched)

    for statistic in ("_log_surplus", "sure_mean"):
        watch(WinTest, statistic, "win test", lambda test, *_: (None, test.level))
    watch(paper, "squared_distance_width", "distances", lambda pairs, level: (2 * pairs, level))
    watch(mean, "hoeffding_width", "look", lambda n, level: (n, level))
    watch(mean, "survival_band", "look", lambda n, level: (n, level))
    for module in (median, cohen):
        watch(module, "clopper_pearson_lower", "look", lambda _, n, level: (n, level))
    return uses


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("bound", CERTIFIERS)
def test_the_levels_of_all_possible_tests_and_looks_sum_to_alpha(bound, call, spent):
    stopping = StoppingRule(alpha=ALPHA, max_samples=LIMIT, **CALLS[call])
    spending = CERTIFIERS[bound].spending(stopping)
    for share in (0.0, 0.4, 0.48, 0.5):
        list(
            enrolled(bound=bound)._certificates(
                [(between(share)[0], None)], enrolled().fitted_head(), stopping, seed=0
            )
        )

    chances = {
        "win test": CLASSES,
        "distances": CLASSES * len(spending.reads),
        "look": len(spending.looks),
    }
    levels = {kind: max(level for _, level in uses) for kind, uses in spent.items() if uses}
    assert sum(chances[kind] * level for kind, level in levels.items()) == pytest.approx(ALPHA)

    choosing = 100 if bound == "cohen" else 0
    assert {size + choosing for size, _ in spent["look"]} <= set(spending.looks)
    assert {size for size, _ in spent["distances"]} <= set(spending.reads)


@pytest.mark.parametrize("bound", ["quantile", "probit", "lipschitz", "median"])
def test_the_look_stays_at_n_when_the_win_test_needs_more(bound, spent):
    (certificate,) = enrolled(bound=bound).certify(between(0.46), n=100, seed=0)
    assert certificate.label == "a"
    assert certificate.samples > 100
    assert certificate.radius > 0
    assert [(n, pytest.approx(level)) for n, level in spent["look"]] == [(100, 0.9e-3)]


def test_a_single_read_names_the_median_winner_by_an_exact_test_at_the_same_level(spent):
    (certificate,) = enrolled(bound="median").certify(between(0.0), n=50, max_samples=50, seed=0)
    assert certificate.label == "a"
    assert sorted(spent["look"]) == [(50, pytest.approx(share)) for share in (1e-4 / 3, 0.9e-3)]


@pytest.mark.parametrize("limit", [2, 31, 100, 101, 16_000])
@pytest.mark.parametrize("bound", CERTIFIERS)
def test_reads_ascend_within_the_limit_and_include_the_looks(bound, limit):
    for call in ({}, {"n": 1}, {"n": limit}, {"radii": (0.1,)}):
        spending = CERTIFIERS[bound].spending(StoppingRule(max_samples=limit, **call))
        assert (np.diff(spending.reads, prepend=0) > 0).all()
        assert spending.max_samples <= limit
        assert set(spending.looks) <= set(spending.reads)
