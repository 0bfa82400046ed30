"""The examples in public docstrings."""

import doctest
import inspect
import io
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer

import fewshot_cert
from fewshot_cert import SmoothedClassifier, training
from fewshot_cert.evaluation.attacks import Attacker
from fewshot_cert.evaluation.audit import audit
from fewshot_cert.evaluation.randomized_risk import randomized_risk
from fewshot_cert.evaluation.robust_accuracy import robust_accuracy
from fewshot_cert.evaluation.support_check import check_support
from fewshot_cert.evaluation.tasks import Task
from tests.backbones import tiny_backbone
from tests.readers_folder import animal_images

METHODS = """from_folder from_prototypes from_linear load save
enroll remove calibrate certify certify_each predict"""
PUBLIC = [
    *(
        getattr(fewshot_cert, n)
        for n in fewshot_cert.__all__
        if n not in ("InputError", "Certificate", "UNKNOWN")
    ),
    *(getattr(SmoothedClassifier, name) for name in METHODS.split()),
    *(training.CertificationCallback, training.EpisodeDataModule, training.FewShotModule),
    *(training.Episodes.from_images, Attacker, audit, randomized_risk, robust_accuracy),
    check_support,
]


class EndsWith(doctest.OutputChecker):
    """Runs print their progress and their tables first."""

    def check_output(self, want, got, optionflags):
        return got.endswith(want)


@pytest.mark.parametrize("public", PUBLIC, ids=lambda public: public.__qualname__)
def test_a_public_docstring_has_an_example_that_runs(public, readers_folder, checkpoint):
    text = inspect.getdoc(public)
    assert "Args:" in text
    assert "Example:" in text
    images, labels = animal_images()
    episodes = training.Episodes.from_images(images, labels, ways=2, shots=1)
    classifier = SmoothedClassifier.from_folder("animals", "cifar_fs")
    if "my_vit" in text:
        tiny_backbone(Path("my_vit"), "vit")
    names = {
        **vars(import_module(public.__module__)),
        **{name: getattr(room, name) for room in (fewshot_cert, training) for name in room.__all__},
        "fewshot_cert": fewshot_cert,
        "torch": torch,
        "Task": Task,
        "classifier": classifier,
        "images": images,
        "labels": labels,
        "episodes": episodes,
        "data": training.EpisodeDataModule(episodes, episodes, train_episodes=1, val_episodes=1),
        "trainer": Trainer(max_epochs=1, logger=False, enable_checkpointing=False),
        "finished_run": checkpoint.parent,
    }
    example = doctest.DocTestParser().get_doctest(text, names, public.__qualname__, None, None)
    with redirect_stdout(printed := io.StringIO()):
        outcome = doctest.DocTestRunner(EndsWith()).run(example)
    assert outcome.attempted > outcome.failed == 0, printed.getvalue()
