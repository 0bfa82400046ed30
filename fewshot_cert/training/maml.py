"""MAML, by learn2learn: a few gradient steps on the support set, of the last layer or of all."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from fewshot_cert.data.learn2learn import import_learn2learn
from fewshot_cert.training.module import FewShotModule, Scores
from fewshot_cert.training.recipe import Method

# Unit-length embeddings need larger steps in the last layer than the encoder can take.
_LOGIT_SCALE = 6.0


class _Network(nn.Module):
    """A unit-length embedding and a linear last layer.

    That layer starts at zero, so the order and the number of classes don't matter.
    """

    def __init__(self, encoder: nn.Module, like: Tensor, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.weights = nn.Parameter(like.new_zeros(classes, like.shape[1]))
        self.biases = nn.Parameter(like.new_zeros(classes))

    def head(self) -> tuple[Tensor, Tensor]:
        return _LOGIT_SCALE * self.weights, _LOGIT_SCALE * self.biases

    def forward(self, inputs: Tensor) -> Tensor:
        return functional.linear(functional.normalize(self.encoder(inputs)), *self.head())


@dataclass(frozen=True)
class Maml:
    steps: int = Method().steps
    learning_rate: float = Method().learning_rate
    first_order: bool = Method().first_order

    def last_layer(self, embeddings: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """A head, like any other."""
        return self.adapted(nn.Identity(), embeddings, classes).head()

    def whole_network(
        self, encoder: nn.Module, images: Tensor, classes: Tensor
    ) -> tuple[nn.Module, Tensor, Tensor]:
        """A plain adapted copy of the encoder, with its last layer's weights and biases.

        It adapts as in training, on the support set's BatchNorm statistics. These are then
        fixed, so that a query's embedding depends on no other query.
        """
        own = copy.deepcopy(encoder).train()
        with torch.no_grad():
            network = self.adapted(own, images, classes)
            own.load_state_dict(network.encoder.state_dict())
            update_bn([images], own)
            return own.eval(), *network.head()

    def adapted(self, encoder: nn.Module, inputs: Tensor, classes: Tensor) -> _Network:
        """The network after the inner steps. Where gradients are on, they flow back through it."""
        first_order = self.first_order or not torch.is_grad_enabled()
        with torch.no_grad():
            network = _Network(encoder, encoder(inputs), classes=int(classes.max()) + 1)
        with torch.enable_grad():
            maml = import_learn2learn().algorithms.MAML(network, self.learning_rate, first_order)
            learner = maml.clone()
            for _ in range(self.steps):
                learner.adapt(functional.cross_entropy(learner(inputs), classes))
        return learner.module


class MamlModule(FewShotModule):
    """Meta-trains an encoder that is adapted whole to each support set."""

    def __init__(self, *arguments: Any, maml: Maml, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._maml = maml

    def scores(self, images: Tensor, support_classes: Tensor) -> Scores:
        if not len(support_classes):
            return super().scores(images, support_classes)
        support, query = images.tensor_split([len(support_classes)])
        if self.training:
            network = self._maml.adapted(self.encoder, support, support_classes)
            encoder, head = network.encoder, [*network.head()]
        else:
            encoder, *head = self._maml.whole_network(self.encoder, support, support_classes)
        embeddings, scale = functional.normalize(encoder(query)), self.recipe.temperature
        return Scores(scale * functional.linear(embeddings, *head), scale * head[0], embeddings)
