import torch
from torch import nn

from fewshot_cert.inference.forms import Cost


def test_it_adds_up_the_three_largest_tensors_but_not_views_weights_or_writes_in_place():
    layers = nn.Linear(10, 1000), nn.ReLU(inplace=True), nn.Unflatten(1, (10, 100)), nn.Flatten()
    module = nn.Sequential(*layers, nn.Linear(1000, 300), nn.Linear(300, 20), nn.Linear(20, 5))
    assert Cost.of(module, torch.rand(1, 10)).values == 1000 + 300 + 20
