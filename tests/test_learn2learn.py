"""Against the real library. `make test-learn2learn` runs these where it imports."""

import importlib.util
import random

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils.data import TensorDataset

from fewshot_cert import SmoothedClassifier
from fewshot_cert.data.catalogue import open_own
from fewshot_cert.data.learn2learn import TasksetEpisodes, datasets_source, import_learn2learn
from fewshot_cert.encoders.networks import Conv4
from fewshot_cert.training.maml import Maml
from tests import copies
from tests.commands import SHORT_TRAINING, SMALL_BUDGET, run, summary, table

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("learn2learn") is None, reason="needs learn2learn"
)

TINY = (*SMALL_BUDGET, *SHORT_TRAINING, "image_size=32", "ways=2", "shots=1")


def own(datasets):
    source = datasets_source(datasets, place="mine")
    return open_own("mine", source, image_size=32, channels=3, ways=2)


def meta_dataset(scale=1.0):
    images = torch.rand(40, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    return import_learn2learn().data.MetaDataset(
        TensorDataset(scale * images, torch.arange(40) % 8)
    )


@pytest.mark.parametrize(
    ("name", "source", "write"),
    [
        ("mini_imagenet", "MiniImagenet", copies.ren),
        (
            "cifar_fs",
            "CIFARFS",
            lambda f, items: copies.split_folders(f / "cifarfs/processed", items),
        ),
    ],
)
def test_its_data_sets_give_the_episodes_of_our_own_readers(tmp_path, name, source, write):
    write(tmp_path, copies.sample(name))
    factory = getattr(import_learn2learn().vision.datasets, source)
    modes = {"train": "train", "val": "validation", "test": "test"}
    theirs = own({split: factory(str(tmp_path), mode) for split, mode in modes.items()})
    assert copies.episodes_of(theirs) == copies.episodes_of(copies.opened(name, tmp_path))


def test_a_meta_dataset_is_split_by_class_and_its_scale_is_found():
    dataset = own({None: meta_dataset()})
    assert [len(split.classes) for split in dataset.splits.values()] == [4, 2, 2]
    expected = copies.episodes_of(dataset)
    assert copies.episodes_of(own({None: meta_dataset(255.0)})) == expected
    with pytest.raises(ValueError, match="leave out any normalisation"):
        own({None: meta_dataset(-1.0)})


def test_the_commands_take_its_data_but_no_checkpoint_names_the_code(tmp_path):
    copies.ren(tmp_path / "learn2learn", copies.sample("mini_imagenet"))
    data = ("dataset=learn2learn", "dataset.source=MiniImagenet", "dataset.download=false")
    run(
        "train",
        *TINY,
        *data,
        "sampler=learn2learn",
        f"data_root={tmp_path}",
        f"output_dir={tmp_path}/a",
    )
    certify = (*SMALL_BUDGET, f"checkpoint={tmp_path}/a/best.ckpt", f"output_dir={tmp_path}/b")
    with pytest.raises(SystemExit, match="may not choose code"):
        run("certify", *certify)
    run("certify", *certify, *data)
    assert table(tmp_path / "b/certificates.csv") == table(tmp_path / "a/certificates.csv")


def test_the_commands_take_a_function_that_makes_a_meta_dataset(tmp_path):
    data = ("dataset=learn2learn", f"dataset.source={__name__}.meta_dataset")
    run("train", *TINY, *data, "+dataset.options.scale=0.5", f"output_dir={tmp_path}")
    assert len(summary(tmp_path)["dataset"]["classes"]) == 8


def test_taskset_episodes_are_seeded_and_leave_the_global_state(glyphs):
    def episode(seed, number):
        return TasksetEpisodes(glyphs.splits["val"], ways=5, shots=2, queries=3, seed=seed)[number]

    state, first = random.getstate(), episode(0, 1)
    assert random.getstate() == state
    assert np.array_equal(episode(0, 1).query, first.query)
    assert first.labels not in (episode(1, 1).labels, episode(0, 2).labels)
    for label, support, query in zip(first.labels, first.support, first.query, strict=True):
        assert len({*support, *query} & set(glyphs.splits["val"].classes[label])) == 5


@pytest.fixture
def support(glyphs):
    split = glyphs.splits["test"]
    ids = np.concatenate([images[:3] for images in list(split.classes.values())[:4]])
    return split.pixels(ids) / 255, torch.arange(4).repeat_interleave(3)


def test_an_adapted_network_is_a_new_encoder_and_a_linear_layer_that_can_be_certified(support):
    torch.manual_seed(0)
    images, classes = support
    encoder = Conv4(channels=1, image_size=16).eval()
    before = encoder(images)
    adapted, weights, biases = Maml().whole_network(encoder, images, classes)
    assert torch.equal(encoder(images), before)
    assert not torch.equal(adapted.blocks[0][0].weight, encoder.blocks[0][0].weight)
    assert torch.equal(functional.linear(adapted(images), weights, biases).argmax(1), classes)
    classifier = SmoothedClassifier.from_linear(adapted, weights, biases, sigma=0.05)
    assert [c.label for c in classifier.certify(images, n=100, seed=0)] == classes.tolist()


def test_the_meta_gradient_is_exact():
    generator, classes = torch.Generator().manual_seed(0), torch.tensor([0, 1, 2, 0])
    embeddings = torch.randn(4, 3, dtype=torch.float64, generator=generator, requires_grad=True)
    assert torch.autograd.gradcheck(lambda e: Maml(steps=2).last_layer(e, classes), embeddings)


@pytest.mark.parametrize("adapt", ["all", "last_layer"])
def test_maml_trains_and_each_adapted_network_is_certified(tmp_path, adapt):
    training = "image_size=16 shots=2 train_queries=3 train_episodes=25 trainer.max_epochs=2 "
    training += f"validation.episodes=3 method=maml method.adapt={adapt} method.steps=3"
    run("train", *SMALL_BUDGET, *training.split(), f"output_dir={tmp_path}/a")
    run("certify", *SMALL_BUDGET, f"checkpoint={tmp_path}/a/best.ckpt", f"output_dir={tmp_path}/b")
    rows = table(tmp_path / "a" / "certificates.csv")
    logs = table(tmp_path / "a" / "logs" / "metrics.csv")
    first, last = (float(row["train/loss"]) for row in logs if row["train/loss"])
    assert last < first
    found = summary(tmp_path / "a")  # chance is 0.2
    assert found["plain_accuracy"]["value"] > 0.6
    assert found["results"][0]["certified_accuracy"][0]["value"] > 0.35
    assert len({row["encoder_fingerprint"] for row in rows}) == (3 if adapt == "all" else 1)
    assert table(tmp_path / "b" / "certificates.csv") == rows
