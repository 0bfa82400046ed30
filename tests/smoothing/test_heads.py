import pytest
import torch
from torch.nn import functional

from fewshot_cert.smoothing.heads import HEADS

CLASSES = torch.tensor([0, 1, 1, 2, 2, 2, 0, 2])


def unit_vectors(count, dimension, seed):
    generator = torch.Generator().manual_seed(seed)
    return functional.normalize(torch.randn(count, dimension, generator=generator).double())


SUPPORT, QUERIES = unit_vectors(len(CLASSES), 5, 0), unit_vectors(20, 5, 1)
MEANS = torch.stack([SUPPORT[k == CLASSES].mean(dim=0) for k in range(3)])


def scores(head):
    return functional.linear(QUERIES, *HEADS[head](SUPPORT, CLASSES))


def test_prototype_scores_are_squared_distances_to_the_means():
    torch.testing.assert_close(1 - 2 * scores("prototype"), torch.cdist(QUERIES, MEANS) ** 2)


def test_matching_scores_are_mean_cosines_to_the_supports():
    expected = [(QUERIES @ SUPPORT[k == CLASSES].T).mean(dim=1) for k in range(3)]
    torch.testing.assert_close(scores("matching"), torch.stack(expected, dim=1))


def test_cosine_scores_are_cosines_to_the_means():
    expected = functional.cosine_similarity(QUERIES[:, None], MEANS, dim=2)
    torch.testing.assert_close(scores("cosine"), expected)


@pytest.mark.parametrize("dimension", [3, 30])
def test_ridge_minimises_its_class_balanced_loss(dimension):
    support = unit_vectors(len(CLASSES), dimension, 2)
    weights, biases = (t.requires_grad_() for t in HEADS["ridge"](support, CLASSES))
    errors = functional.linear(support, weights, biases) - functional.one_hot(CLASSES)
    loss = (errors.square().sum(dim=1) / CLASSES.bincount()[CLASSES]).sum()
    gradients = torch.autograd.grad(loss + 0.1 * weights.square().sum(), [weights, biases])
    assert max(gradient.abs().max() for gradient in gradients) < 1e-10


@pytest.mark.parametrize("head", HEADS)
def test_heads_can_be_trained_through(head):
    support = SUPPORT.clone().requires_grad_()
    assert torch.autograd.gradcheck(
        lambda s: functional.linear(QUERIES, *HEADS[head](s, CLASSES)), support
    )
