import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fewshot_cert import SmoothedClassifier
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.heads import HEADS
from tests.toys import Function

LABELS = torch.tensor([0, 0, 0, 1, 2, 2, 3])
problems = st.tuples(
    st.integers(0, 10_000), st.sampled_from(list(CERTIFIERS)), st.sampled_from(list(HEADS))
).filter(lambda problem: problem[2] != "trimmed" or CERTIFIERS[problem[1]].takes_any_head)
calls = st.sampled_from([{"n": 300, "max_samples": 900}, {"radius": 0.02, "max_samples": 900}])


def certify(problem, call, *, transform=torch.clone, order=slice(None)):
    seed, bound, head = problem
    generator = torch.Generator().manual_seed(seed)
    support = torch.rand(len(LABELS), 1, 2, 3, generator=generator)
    queries = torch.lerp(support[[0, 3, 6]], torch.rand(3, 1, 2, 3, generator=generator), 0.3)
    encoder = Function(lambda images: transform(images.double().flatten(1) - 0.5))
    classifier = SmoothedClassifier(encoder, 0.1, bound=bound, head=head)
    classifier.enroll(support[order], LABELS[order])
    return classifier.certify(queries, seed=seed, **call)


def assert_same(first, second):
    assert [(c.label, c.samples) for c in first] == [(c.label, c.samples) for c in second]
    assert [c.radius for c in first] == pytest.approx([c.radius for c in second], abs=1e-7)


@given(problems, calls, st.permutations(range(len(LABELS))))
def test_reordering_the_classes_changes_nothing(problem, call, order):
    assert_same(certify(problem, call), certify(problem, call, order=order))


@given(problems, calls, st.integers(0, 10_000))
def test_rotating_the_embedding_space_changes_nothing(problem, call, seed):
    random = torch.randn(6, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    rotation = torch.linalg.qr(random).Q
    assert_same(certify(problem, call), certify(problem, call, transform=lambda e: e @ rotation))


@given(problems, calls, st.floats(-30, 30))
def test_rescaling_the_output_changes_nothing(problem, call, exponent):
    scaled = certify(problem, call, transform=lambda e: e * 10**exponent)
    assert_same(certify(problem, call), scaled)


@pytest.mark.parametrize("bound", CERTIFIERS)
@given(st.integers(0, 10_000), st.integers(2, 1500), st.floats(1e-6, 0.5), st.floats(1e-3, 1))
def test_a_smaller_alpha_never_gives_a_larger_radius(bound, seed, n, alpha, factor):
    problem, call = (seed, bound, "prototype"), {"n": n, "max_samples": n}
    loose = certify(problem, call | {"alpha": alpha})
    strict = certify(problem, call | {"alpha": alpha * factor})
    for a, b in zip(loose, strict, strict=True):
        assert b.label in (a.label, None)
        assert b.radius <= a.radius + 1e-9
