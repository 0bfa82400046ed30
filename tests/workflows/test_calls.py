"""Python can do what the commands do."""

import json
import subprocess
import sys

import pytest
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra

import fewshot_cert
from fewshot_cert import InputError, SmoothedClassifier, load_encoder
from fewshot_cert.encoders.tensor_files import read_tensor_file, write_tensor_file
from tests import own_models
from tests.commands import ROOT, SMALL_BUDGET, run, summary, table
from tests.own_models import Halved, Small, scaled_means
from tests.toys import centred, corners, enrolled

BUDGET = {"episodes": 3, "n": 50, "max_samples": 100, "logger": "csv"}
BRIEF = BUDGET | {
    "image_size": 16,
    "train_queries": 3,
    "validation": {"episodes": 2},
    "trainer": {"max_steps": 2, "enable_progress_bar": False},
}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_train_and_evaluate_give_what_the_commands_give(checkpoint, tmp_path):
    trained = fewshot_cert.train(**BRIEF, output_dir=tmp_path / "${a}, 1e3")
    assert table(tmp_path / "${a}, 1e3/certificates.csv") == table(
        checkpoint.parent / "certificates.csv"
    )
    for given in (trained.checkpoint, load_encoder(checkpoint)):
        again = fewshot_cert.evaluate(given, dataset="glyphs", **BUDGET)
        assert again.certificates == trained.certificates
    right = [c["prediction"] == c["label"] for c in again.certificates if c["bound"] == "median"]
    assert again.certified_accuracy["median"][0] == pytest.approx(sum(right) / 15)


def test_a_copy_of_the_users_encoder_is_trained():
    own = Small().train()
    before = own.maps[0].weight.clone()
    trained = fewshot_cert.train(**BRIEF, encoder=own)
    assert own.training
    assert own.maps[0].weight.equal(before)
    assert not load_encoder(trained.checkpoint, own).maps[0].weight.equal(before)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"sigam": 1}, "unknown setting `sigam`"),
        ({"dataset": "nowhere"}, "dataset/nowhere"),
        ({"recipe": {"copies": 0}}, "`recipe.copies` should be"),
        ({"recipe": {"hinge": 1}}, "`recipe.hinge` needs"),
        ({"encoder": Small}, "pass an instance"),
        ({"head": {"_target_": "nowhere.head"}}, "set PYTHONPATH"),
        ({"head": lambda embeddings, classes: embeddings}, "a head must return"),
    ],
)
def test_a_bad_key_is_an_input_error(keys, reason):
    with pytest.raises(InputError, match=reason):
        fewshot_cert.train(**BRIEF | keys)


def test_a_call_works_inside_a_hydra_application(checkpoint, tmp_path):
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert fewshot_cert.evaluate(checkpoint, **BUDGET).certificates
        assert str(tmp_path) in str(GlobalHydra.instance().config_loader().get_search_path())


@pytest.mark.slow
def test_a_call_changes_nothing_in_the_process(tmp_path):
    code = f"""
import gc, json, logging, multiprocessing, os, random, signal, warnings
import matplotlib, numpy, torch, fewshot_cert
def state():
    return list(map(repr, [
        multiprocessing.get_start_method(allow_none=True), warnings.filters, dict(os.environ),
        torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist(),
        gc.get_threshold(), dict.get(matplotlib.rcParams, "backend"), torch.get_num_threads(),
        signal.getsignal(signal.SIGTERM), logging.root.manager.disable, logging.root.handlers,
    ]))
before = state()
fewshot_cert.train(**{BRIEF})
print(json.dumps([index for index, pair in enumerate(zip(before, state())) if len(set(pair)) > 1]))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert json.loads(printed.splitlines()[-1]) == []


@pytest.mark.slow
def test_own_parts_plug_in_from_python_and_by_target(tmp_path):
    from_python = fewshot_cert.train(
        **BRIEF, head=scaled_means, certifier=Halved(), loss=own_models.smoothed_labels
    )
    parts = {"head": "scaled_means", "certifier": "Halved", "loss": "smoothed_labels"}
    named = [f"{key}._target_=tests.own_models.{name}" for key, name in parts.items()]
    brief = ("image_size=16", "train_queries=3", "validation.episodes=2", "trainer.max_steps=2")
    run("train", *SMALL_BUDGET, *brief, *named, "output_dir=named")
    rows = table(tmp_path / "named/certificates.csv")
    assert rows == table(from_python.folder / "certificates.csv")
    assert {row["bound"] for row in rows} == {"halved"}
    logged = table(tmp_path / "named/logs/metrics.csv")[0]
    assert float(logged["train/own_loss"]) != float(logged["train/loss"])
    with pytest.raises(InputError, match="may not choose code to run: give that function"):
        fewshot_cert.evaluate(from_python.checkpoint, **BUDGET)
    run(
        "certify",
        "checkpoint=named/best.ckpt",
        *SMALL_BUDGET,
        named[0],
        "+head.scale=2",
        "output_dir=2",
    )
    assert "'scale': 2" in summary(tmp_path / "2")["settings"]["head"]


def test_a_file_cannot_name_a_head(tmp_path):
    file = read_tensor_file(ROOT / "pretrained/omniglot.safetensors")
    file.header["settings"]["head"] = {"_target_": "pathlib.Path.touch"}
    write_tensor_file("trap", file.tensors, file.header)
    with pytest.raises(InputError, match="damaged"):
        fewshot_cert.evaluate("trap", dataset="glyphs", **BUDGET)


def test_a_saved_classifier_keeps_what_its_own_head_fitted_and_asks_for_the_rest():
    classifier, call = enrolled(head=scaled_means, bound=Halved()), {"n": 100, "seed": 0}
    (plain,) = enrolled(head="matching", bound="median").certify(corners(1), **call)
    (own,) = classifier.certify(corners(1), **call)
    assert (own.label, own.radius) == (plain.label, plain.radius / 2)
    classifier.save("saved")
    with pytest.raises(InputError, match="give an instance of its Certifier"):
        SmoothedClassifier.load("saved", centred())
    loaded = SmoothedClassifier.load("saved", centred(), bound=Halved())
    assert loaded.certify(corners(1), **call) == [own]
    with pytest.raises(InputError, match="give that function"):
        loaded.enroll(corners(4)[3:], ["d"])
    loaded = SmoothedClassifier.load("saved", centred(), bound=Halved(), head=scaled_means)
    loaded.enroll(corners(4)[3:], ["d"])
    assert loaded.predict(corners(4)) == ["a", "b", "c", "d"]
