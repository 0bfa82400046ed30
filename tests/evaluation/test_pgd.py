import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fewshot_cert import InputError
from fewshot_cert.evaluation.pgd import l2_pgd, moved


def test_each_image_of_a_batch_climbs_its_own_loss_however_faint():
    slopes = torch.tensor([[3.0, 4.0], [0, -1e-30], [0, 0]]).reshape(3, 1, 1, 2)
    images = torch.full_like(slopes, 0.5)
    found = l2_pgd(lambda batch: (batch * slopes).sum(dim=(1, 2, 3)), images, 0.25, [0.1] * 5)
    torch.testing.assert_close(found.flatten(), torch.tensor([0.65, 0.7, 0.5, 0.25, 0.5, 0.5]))


def test_the_budget_goes_to_pixels_that_can_move():
    images = torch.tensor([1.0, 0.9, 0.2]).reshape(1, 1, 1, 3)
    found = l2_pgd(torch.sum, images, 0.5, [0.05] * 20)
    assert found.flatten().tolist() == pytest.approx([1, 1, 0.2 + 0.24**0.5], abs=1e-3)


def test_it_works_without_grad_mode_and_leaves_no_gradient_on_parameters():
    model, images = nn.Conv2d(1, 1, 1), torch.full((2, 1, 2, 2), 0.5)
    with torch.no_grad():
        found = l2_pgd(model, images, 0.1, [0.1])
    assert (model(found) > model(images)).all()
    assert model.weight.grad is None
    assert not found.requires_grad


@pytest.mark.parametrize("loss", [torch.sqrt, lambda batch: nn.PReLU()(batch.detach())])
def test_a_loss_without_a_finite_gradient_is_refused(loss):
    with pytest.raises(InputError, match="no finite gradient"):
        l2_pgd(loss, torch.zeros(1, 1, 1, 2), 0.1, [0.1])


@given(st.integers(0, 1000), st.floats(0, 20))
def test_a_move_stays_in_the_ball_and_the_box(seed, radius):
    noise = torch.randn(2, 3, 1, 4, 4, generator=torch.Generator().manual_seed(seed))
    images = noise[0].clamp(0, 1)
    found = moved(images, noise[1], radius)
    assert 0 <= found.min() <= found.max() <= 1
    assert (found - images).flatten(1).norm(dim=1).max() <= radius + 1e-5
