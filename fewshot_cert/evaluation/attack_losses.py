"""For each rule, a smooth stand-in for how far each rival is ahead: positive once it wins.

Each maps margins (images, draws, rivals) to losses (images, rivals). A margin is the defended
class's score less the rival's, over the distance between their weights.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

RuleLoss = Callable[[Tensor], Tensor]

# Votes are softened over this share of the margins' spread, so that no model's scale matters.
_SOFTNESS = 0.5


def mean_loss(margins: Tensor) -> Tensor:
    return -margins.mean(dim=1)


def median_loss(margins: Tensor) -> Tensor:
    """The log odds that the rival beats the class on a draw."""
    soft = margins / _softness(margins)
    lost, won = (functional.logsigmoid(sign * soft).logsumexp(dim=1) for sign in (-1, 1))
    return lost - won


def vote_loss(margins: Tensor) -> Tensor:
    """The log of the rival's share of the votes over the class's."""
    scores = functional.pad(-margins / _softness(margins).mean(dim=2, keepdim=True), (1, 0))
    shares = scores.log_softmax(dim=2).logsumexp(dim=1)
    return shares[:, 1:] - shares[:, :1]


def draw_loss(margins: Tensor) -> Tensor:
    """For the randomized classifier, which errs whichever rival wins: one loss for them all."""
    return median_loss(margins.amin(dim=2, keepdim=True))


RULE_LOSSES: dict[str, RuleLoss] = {"mean": mean_loss, "median": median_loss, "vote": vote_loss}
# Shares of a vote among many are too noisy to rank close rivals by.
RANKING_LOSSES = RULE_LOSSES | {"vote": median_loss}


def _softness(margins: Tensor) -> Tensor:
    spread = torch.std(margins.detach(), dim=1, keepdim=True, correction=0)
    return (_SOFTNESS * spread).clamp(min=1e-9)
