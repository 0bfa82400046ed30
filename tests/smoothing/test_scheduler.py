"""Images that share rounds and batches. The accelerator's logic runs here too, on the CPU."""

import sys
import traceback
from functools import partial
from itertools import count, islice

import pytest
import torch
from hypothesis import given, strategies
from torch import nn

from fewshot_cert.errors import InputError
from fewshot_cert.inference import batching
from fewshot_cert.inference.batching import packed
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.scheduler import Case, schedule
from fewshot_cert.smoothing.sequential import Question, SequentialTest
from fewshot_cert.smoothing.stopping import StoppingRule
from tests.toys import Function, between, centred, corners, enrolled, random_classifier

QUERIES = torch.cat([between(share) for share in (0.5, 0, 0.47, 0.9, 0.44, 0.1)])
CALLS = [{"n": 100, "max_samples": 5000}, {"radius": [0, 0.02, 0.1], "max_samples": 5000}]


@pytest.fixture
def accelerated(monkeypatch):
    monkeypatch.setattr(batching, "is_accelerator", lambda device: True)


def watched(sizes, *, room=10**6):
    def encoder(images):
        if len(images) > room:
            raise torch.OutOfMemoryError
        sizes.append(len(images))
        return images.flatten(1) - 0.5

    return Function(encoder)


def rounds_of(classifier):
    """A list that gains, for each round, the draws that each image is taken up to."""
    rounds, draw = [], classifier.sampler.draw
    classifier.sampler.draw = lambda wanted: rounds.append(wanted) or draw(wanted)
    return rounds


@given(strategies.lists(strategies.integers(1, 20), min_size=1), strategies.integers(1, 9))
def test_packing_keeps_every_image_in_order_in_full_batches(sizes, batch_size):
    images = torch.arange(sum(sizes))[:, None]
    batches = list(packed(images.split(sizes), batch_size))
    assert [len(batch) for batch in batches] == [batch_size] * -(-len(images) // batch_size)
    assert torch.equal(torch.cat(batches)[: len(images)], images)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("bound", ["quantile", "median", "cohen"])
def test_images_get_together_what_each_gets_alone(request, bound, call):
    alone = [enrolled(bound=bound).certify(query[None], seed=0, **call)[0] for query in QUERIES]
    assert len({certificate.radius for certificate in alone}) >= 3
    assert enrolled(bound=bound).certify(QUERIES, seed=0, **call) == alone
    request.getfixturevalue("accelerated")
    assert enrolled(bound=bound, batch_size=48).certify(QUERIES, seed=0, **call) == alone


@pytest.mark.parametrize("threads", [3, 16])
def test_idle_lanes_draw_ahead_and_change_no_result(monkeypatch, threads):
    classifier, queries = random_classifier()
    call = {"radius": [0, 0.02], "max_samples": 2500, "seed": 0}
    expected = classifier.certify(queries, **call)
    monkeypatch.setattr(classifier.sampler.encoder, "threads", lambda shape: threads)
    assert classifier.certify(queries, **call) == expected
    piece = classifier.sampler.encoder.piece_size(queries.shape[1:])
    draws = classifier.sampler.noisy(queries[0], seed=0)
    draws(0, piece)
    draws(piece, 3 * piece)
    assert draws.reaches(4 * piece)


def test_finished_images_leave_and_others_take_their_place():
    rounds = rounds_of(classifier := enrolled())
    labels = classifier.predict(torch.cat([between(0.5), *[between(0)] * 100]), seed=0)
    assert labels == [None, *"a" * 100]
    shared = [list(images) for images in rounds if len(images) > 1]
    assert [len(images) for images in shared] == [32, 32, 32, 8]
    assert all(images[0] is shared[0][0] for images in shared)


@pytest.mark.usefixtures("accelerated")
def test_an_accelerator_runs_the_draws_of_many_images_in_one_batch():
    classifier = enrolled(watched(sizes := []), batch_size=256)
    sizes.clear()
    assert classifier.predict(torch.cat([between(0)] * 12), seed=0) == [*"a" * 12]
    assert [size for size in sizes if size > 1] == [256, 256]


@pytest.mark.usefixtures("accelerated")
def test_running_out_of_memory_shrinks_the_batch_and_changes_no_result():
    expected = enrolled(watched([])).certify(QUERIES, seed=0, **CALLS[0])
    assert enrolled(watched(sizes := [], room=100)).certify(QUERIES, seed=0, **CALLS[0]) == expected
    assert max(sizes) == 64


def test_each_image_of_a_round_is_spot_checked():
    def encoder(images):
        telltale = (images.flatten(1) < 0.45).all(dim=1).sum() > 20
        return images.reshape(len(images), -1) - 0.5 + telltale

    with pytest.raises(ValueError, match="depends on the other images in its batch"):
        enrolled(Function(encoder)).predict(torch.cat([between(0), 0 * between(0)]))


@pytest.mark.usefixtures("accelerated")
def test_an_encoder_that_cannot_be_compiled_still_runs(monkeypatch):
    compiled = torch.compile(centred())
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="not installed"))
    with pytest.warns(UserWarning, match="runs uncompiled"):
        assert enrolled(compiled).predict(between(0), seed=0) == ["a"]


@pytest.mark.slow
@pytest.mark.usefixtures("accelerated")
def test_a_compiled_encoder_runs_compiled_on_an_accelerator():
    plain, queries = random_classifier(batch_size=64)
    fast, _ = random_classifier(wrap=torch.compile, batch_size=64)
    expected, found = (c.certify(queries, n=100, max_samples=100, seed=0) for c in (plain, fast))
    assert [c.radius for c in found] == pytest.approx([c.radius for c in expected], rel=1e-3)

    assert fast.sampler.encoder._routes[queries.shape[1:]].compiled


def test_few_images_hold_many_draws_at_once():
    rounds = rounds_of(classifier := enrolled(batch_size=16))
    assert classifier.predict(torch.cat([between(0.5)] * 12), seed=0) == [None] * 12
    held, most = {}, 0
    for wanted in rounds:
        held |= wanted
        most = max(most, sum(draws for draws in held.values() if draws < 16_000))
    assert most < 3 * 16_000


@pytest.mark.parametrize("bound", CERTIFIERS)
@pytest.mark.parametrize("call", [{"n": 100}, {"radii": (0.001, 0.02)}, {}])
def test_the_scheduler_finds_what_the_plain_loop_does(bound, call):
    classifier, certifier = enrolled(), CERTIFIERS[bound]
    stopping, sampler = StoppingRule(max_samples=2500, **call), classifier.sampler
    question = Question(classifier.linear_head(), certifier, stopping, certifier.spending(stopping))
    images = [between(share)[0] for share in (0.5, 0, 0.45)]
    cases = (Case(row, [question], sampler.noisy(x, seed=0)) for row, x in enumerate(images))
    for row, (found,) in schedule(cases, sampler):
        alone = SequentialTest(question, sampler).run(sampler.noisy(images[row], seed=0))
        assert found[:3] == pytest.approx(alone[:3], abs=1e-12)


def test_an_endless_stream_is_answered_in_order_as_it_is_read():
    classifier, taken = enrolled(), count()
    images = torch.cat([between(0.47), corners()])
    endless = (images[next(taken) % 4] for _ in count())
    first = list(islice(classifier.certify_each(endless, radius=0.01, seed=0), 8))
    assert first == classifier.certify(images.repeat(2, 1, 1, 1), radius=0.01, seed=0)
    assert next(taken) < 400


@pytest.mark.parametrize("bound", CERTIFIERS)
@pytest.mark.parametrize("call", [{"n": 100}, {"radius": [0.001, 0.02], "max_samples": 2000}])
def test_the_bounds_are_few_frames_below_certify(bound, call):
    classifier, depths = enrolled(bound=bound), set()

    def note_depth(frame, event, _):
        if event == "call" and "fewshot_cert/bounds/" in frame.f_code.co_filename:
            files = [each.f_code.co_filename for each, _ in traceback.walk_stack(frame)]
            depths.add(sum("fewshot_cert/smoothing/" in file for file in files) - 1)

    sys.setprofile(note_depth)
    try:
        classifier.certify(torch.cat([between(0), between(0.45)]), seed=0, **call)
    finally:
        sys.setprofile(None)
    assert 4 <= max(depths) <= 9


def test_a_stream_may_reuse_its_buffer_and_a_bad_image_costs_no_earlier_one():
    def frames():
        buffer = torch.empty(1, 2, 3)
        yield from (buffer.copy_(image) for image in [*corners(), corners()[0] + 5])

    certificates = enrolled().certify_each(frames(), n=50)
    assert [next(certificates).label for _ in range(3)] == ["a", "b", "c"]
    with pytest.raises(InputError, match="lie in"):
        next(certificates)


def test_an_encoder_that_changes_in_mid_stream_is_refused():
    encoder = nn.Sequential(centred(), nn.Linear(6, 6))
    certificates = enrolled(encoder).certify_each(corners(), n=50)
    next(certificates)
    nn.init.zeros_(encoder[1].weight)
    with pytest.raises(InputError, match="weights have changed"):
        next(certificates)
