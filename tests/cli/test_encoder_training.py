import pytest
import torch
from PIL import Image
from torch.nn import functional

from fewshot_cert import load_encoder
from fewshot_cert.encoders.checkpoint import read_checkpoint
from fewshot_cert.encoders.huggingface import pretrained_encoder
from fewshot_cert.encoders.networks import ResNet12
from tests.backbones import tiny_backbone
from tests.commands import SHORT_TRAINING, SMALL_BUDGET, run, summary
from tests.own_models import Small

SMALL = "encoder._target_=tests.own_models.Small"


def train(folder, *arguments):
    small = (*SMALL_BUDGET, *SHORT_TRAINING, "episodes=1", "image_size=16")
    run("train", *small, f"output_dir={folder}", *arguments)
    return folder / "best.ckpt"


def test_resnet12_trains_and_loads(tmp_path):
    encoder = load_encoder(train(tmp_path, "encoder=resnet12", "encoder.width=20"))
    assert isinstance(encoder, ResNet12)
    assert encoder(torch.zeros(2, 1, 16, 16)).shape == (2, 20)


def test_an_own_class_trains_on_from_its_weights(tmp_path):
    torch.manual_seed(7)
    start = Small(width=5).state_dict()
    torch.save(start, tmp_path / "small.pt")
    given = (SMALL, "encoder.width=5", f"encoder.weights={tmp_path / 'small.pt'}")
    end = load_encoder(train(tmp_path / "run", *given), Small(width=5)).state_dict()
    moved = max((end[name] - start[name]).abs().max() for name in start)
    assert 0 < moved < 0.01
    torch.save(end, tmp_path / "small.pt")
    with pytest.raises(SystemExit, match="whose `encoder` was"):
        train(tmp_path / "run", *given)


def test_fine_tuning_pulls_noisy_embeddings_to_the_frozen_clean_ones(tmp_path, glyphs):
    tiny_backbone(tmp_path / "model", "dinov2")
    tuning = ("experiment=finetune", "dataset=glyphs", f"encoder.model={tmp_path / 'model'}")
    tuned = train(tmp_path / "run", *tuning, "learning_rate=3e-3", "trainer.max_steps=60")
    frozen = pretrained_encoder(tmp_path / "model", image_size=16, channels=1)
    unseen = glyphs.splits["test"]
    clean = torch.cat([unseen.pixels(ids) for ids in unseen.classes.values()]) / 255
    noisy = clean + 0.25 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    before, after = (
        1 - functional.cosine_similarity(encoder(noisy), frozen(clean)).mean()
        for encoder in (frozen, load_encoder(tuned))
    )
    assert after < 0.8 * before
    assert summary(tmp_path / "run")["training"]["steps"] == 60


def test_fine_tuning_on_photos_needs_no_labels_and_no_benchmark(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FEWSHOT_CERT_CACHE", str(tmp_path / "cache"))
    (photos := tmp_path / "private café").mkdir()
    for level in (0, 90, 200):
        Image.new("RGB", (20, 30), (level, 50, 255 - level)).save(photos / f"{level}.jpg")
    (photos / "broken.jpg").touch()
    tuning = ("experiment=finetune", "encoder=own", SMALL, "encoder.channels=3")
    tuned = train(tmp_path / "run", *tuning, f"images={photos}")
    assert torch.load(tuned, weights_only=True)["global_step"] == 2
    assert "private" not in str(read_checkpoint(tuned, Small(3)).settings)
    assert "broken.jpg" in caplog.text
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("method=finetune", "starts from a trained encoder"),
        ("images=.", "`images` have no labels"),
        ("encoder=own", "`encoder._target_` is required"),
        ("encoder._target_=nowhere.Net", "set PYTHONPATH"),
        ("encoder._target_=builtins.dict", "must give an nn.Module"),
        ("encoder._target_=tests.own_models.batch_dependent", "batch"),
        (f"{SMALL} encoder.depth=3", "depth"),
        (f"{SMALL} encoder.channels=3", "can't take images of shape (1, 16, 16)"),
        (f"{SMALL} encoder.weights=nowhere.pt", "'nowhere.pt' is not a file"),
        ("encoder.widht=3", "widht"),
        ("encoder.width=0", "width"),
        ("encoder=dinov2 encoder.size=3", "unknown setting `encoder.size`"),
        ("image_size=2000", "past the limit"),
    ],
)
def test_a_bad_encoder_is_refused_before_any_work(tmp_path, arguments, reason):
    with pytest.raises(SystemExit) as failure:
        train(tmp_path / "run", *arguments.split())
    assert reason in failure.value.code
    assert list(tmp_path.iterdir()) == []
