import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from fewshot_cert.training.augmentation import cropped, flipped, jittered, turned, zoomed
from fewshot_cert.training.losses import consistency, estimated_radii, misalignment, radius_hinge
from fewshot_cert.training.muon import orthogonalised


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def test_crops_shift_each_image_by_every_amount_within_reach(generator):
    images = torch.zeros(400, 2, 10, 12)
    images[:, 1, 5, 6] = 1
    _, channels, rows, columns = cropped(images, 0.2, generator).nonzero().T
    assert channels.tolist() == 400 * [1]
    places = set(zip(rows.tolist(), columns.tolist(), strict=True))
    assert places == {(row, column) for row in range(3, 8) for column in range(4, 9)}


def test_about_half_of_the_images_are_mirrored(generator):
    rows = flipped(torch.arange(3.0).expand(1000, 1, 1, 3), generator).flatten(1).tolist()
    assert rows.count([0, 1, 2]) == 1000 - rows.count([2, 1, 0]) == pytest.approx(500, abs=50)


def test_a_close_up_stays_inside_the_image_and_keeps_enough_of_it(generator):
    ramp = ((torch.arange(50) + 0.5) / 50).expand(500, 1, 50, 50)
    rows = zoomed(ramp, 0.4, generator)[:, 0, 0]
    spans = (rows[:, -1] - rows[:, 0]) * 50 / 49
    assert 0.59 < spans.min() < 0.65 < 0.95 < spans.max() < 1.001
    assert (rows[:, 1:-1].diff().std(dim=1) < 1e-5).all()  # no repeated edge


def test_jitter_scales_a_grey_image_within_its_share_and_stays_in_range(generator):
    levels = jittered(torch.full((500, 3, 2, 2), 0.5), 0.2, generator)
    assert 0.4 <= levels.min() < 0.41 < 0.59 < levels.max() <= 0.6
    harsh = jittered(torch.rand(50, 3, 4, 4, generator=generator), 0.9, generator)
    assert (harsh.min(), harsh.max()) == (0, 1)


def test_each_turn_gets_an_equal_share_and_is_named_rightly(generator):
    images = torch.rand(16, 1, 4, 4, generator=generator)
    changed, turns = turned(images, 0.375, generator)
    assert turns.bincount().tolist() == [10, 2, 2, 2]
    for before, after, count in zip(images, changed, turns, strict=True):
        assert torch.equal(before.rot90(count, (1, 2)), after)


def test_consistency_is_the_divergence_from_the_mean_prediction(generator):
    logits = torch.randn(3, 4, 5, generator=generator)
    mean = Categorical(logits.softmax(dim=2).mean(dim=0))
    expected = kl_divergence(mean, Categorical(logits=logits)).mean()
    assert consistency(logits) == pytest.approx(expected.item(), rel=1e-4)
    assert consistency(logits[:1].expand(3, -1, -1)) == pytest.approx(0, abs=1e-6)


def test_misalignment_is_one_less_the_mean_cosine_between_copies(generator):
    copies = torch.nn.functional.normalize(torch.randn(3, 4, 5, generator=generator), dim=2)
    cosines = (copies * copies.roll(1, dims=0)).sum(dim=2)
    assert misalignment(copies) == pytest.approx(1 - cosines.mean().item(), rel=1e-4)


def radii_and_hinge(embeddings, scale=1.0):
    weights, targets = scale * torch.eye(3), torch.tensor([0])
    logits = (embeddings @ weights.T)[:, None]
    return estimated_radii(logits, weights, targets), radius_hinge(logits, weights, targets)


def test_the_estimated_radius_is_that_of_the_nearest_rival_at_any_temperature():
    embeddings = torch.tensor([[0.5, 0.0, 0.2], [0.5, 0.0, 0.4]])
    margins = np.array([0.3, 0.1]) / 2**0.5
    for scale in (1.0, 8.0):
        radii, _ = radii_and_hinge(embeddings, scale)
        assert radii.item() == pytest.approx(
            margins.mean() / (margins.std(ddof=1) + 0.12), rel=1e-3
        )


def test_the_hinge_pushes_low_margins_most_and_leaves_wrong_or_safe_queries_alone():
    def pushes(*own):
        embeddings = torch.tensor([[value, 0, -1.0] for value in own], requires_grad=True)
        return -torch.autograd.grad(radii_and_hinge(embeddings)[1], embeddings)[0][:, 0]

    low, high = pushes(0.1, 0.3)
    assert low > abs(high)
    assert not pushes(-0.1, -0.3).any()
    assert not pushes(0.9, 0.95).any()


def test_orthogonalising_evens_out_the_singular_values(generator):
    matrix = torch.logspace(0, -2, 8)[:, None] * torch.randn(8, 40, generator=generator)
    values = torch.linalg.svdvals(orthogonalised(matrix))
    assert 0.6 < values.min() <= values.max() < 1.3
