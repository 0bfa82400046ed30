import pytest
import torch
from torch import nn

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.evaluation.analyses import Analysis, analyse_episodes
from fewshot_cert.evaluation.robust_accuracy import AttackOptions
from fewshot_cert.protocol.certification import Sharing, certify_episodes
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.heads import cosine, prototype
from fewshot_cert.smoothing.stopping import StoppingRule


def projecting(encoder, support, classes):
    """An adaptation whose head is no use on the encoder that it was given."""
    adapted = nn.Sequential(nn.Flatten(), nn.Linear(256, 64, bias=False))
    adapted[1].weight.data = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    return adapted, *cosine(adapted(support).detach(), classes)


@pytest.mark.parametrize("adaptation", [None, projecting])
def test_each_row_is_about_the_image_classifier_and_certificate_of_its_record(glyphs, adaptation):
    certifiers = (CERTIFIERS["median"], CERTIFIERS["probit"])
    protocol = Protocol(
        2, prototype, certifiers, StoppingRule(n=32, max_samples=32), 0.1, 0, adaptation
    )
    episodes = Episodes(glyphs.splits["test"], ways=3, shots=1, queries=2, seed=0)
    torch.manual_seed(0)
    work = (nn.Conv2d(1, 1, 1, bias=False), episodes, protocol)
    records = certify_episodes(*work)
    analysis = Analysis.of(AttackOptions(radii=[0.1], methods="random"), alpha=0.1, n=1, seed=0)
    rows = analyse_episodes(analysis, *work, records, key="", sharing=Sharing(), progress=False)
    keys = ("bound", "episode", "image", "label", "plain_prediction", "radius")
    assert sorted(tuple(row[key] for key in keys) for row in rows["rows"]) == sorted(
        (r.certificate.bound, r.episode, r.image, r.label, r.plain_prediction, r.certificate.radius)
        for r in records
    )
