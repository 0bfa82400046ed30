from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Callback, Trainer

from fewshot_cert.data.episodes import Episodes
from fewshot_cert.encoders.networks import Conv4
from fewshot_cert.protocol.protocol import Protocol
from fewshot_cert.smoothing.certifiers import CERTIFIERS
from fewshot_cert.smoothing.heads import HEADS, prototype
from fewshot_cert.smoothing.stopping import StoppingRule
from fewshot_cert.training.certification import CertificationCallback
from fewshot_cert.training.datamodule import EpisodeDataModule, Pretraining
from fewshot_cert.training.module import FewShotModule
from fewshot_cert.training.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore:.*many workers", "ignore:.*LeafSpec")


def module(head=prototype, **choices):
    torch.manual_seed(0)
    recipe = Recipe(
        head=head,
        sigma=0.25,
        noise_probability=0.3,
        learning_rate=2e-3,
        temperature=1,
        seed=0,
        **choices,
    )
    encoder = Conv4(channels=1, image_size=16)
    return FewShotModule(encoder, recipe)


def episodes(glyphs, split):
    return Episodes(glyphs.splits[split], ways=5, shots=2, queries=3, seed=0)


def callback(glyphs, stopping=None):
    certifiers = (CERTIFIERS["quantile"], CERTIFIERS["median"])
    protocol = Protocol(
        2,
        prototype,
        certifiers,
        stopping or StoppingRule(alpha=0.05, n=32, max_samples=32),
        0.25,
        0,
    )
    return CertificationCallback(episodes(glyphs, "val"), protocol)


def fit(glyphs, model, callbacks=(), *, steps=3, **options):
    data = EpisodeDataModule(
        episodes(glyphs, "train"), episodes(glyphs, "val"), train_episodes=steps, val_episodes=10
    )
    trainer = Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **({"max_epochs": 2} | options),
    )
    trainer.fit(model, datamodule=data)
    return {name: value.item() for name, value in trainer.callback_metrics.items()}


def test_three_in_ten_images_get_fresh_noise_of_size_sigma():
    first, second = (module().add_noise(torch.zeros(4000, 1, 4, 4), number) for number in (0, 1))
    noisy = first.flatten(1).any(dim=1)
    assert noisy.float().mean() == pytest.approx(0.3, abs=0.02)
    assert first[noisy].std() == pytest.approx(0.25, abs=0.005)
    assert not torch.equal(noisy, second.flatten(1).any(dim=1))


@pytest.mark.parametrize("head", HEADS)
def test_every_head_trains(glyphs, head):
    early = fit(glyphs, module(HEADS[head]), steps=1, max_epochs=1)
    late = fit(glyphs, module(HEADS[head]), steps=30, max_epochs=1)
    assert late["val/loss"] < early["val/loss"] - 0.15
    assert late["val/accuracy"] > early["val/accuracy"] + 0.05


def first_batch(glyphs):
    data = EpisodeDataModule(*[episodes(glyphs, "train")] * 2, train_episodes=1, val_episodes=1)
    return next(iter(data.val_dataloader()))


@pytest.mark.filterwarnings("ignore:.*self.log")
@pytest.mark.parametrize(
    "choice", [{"consistency": 1}, {"alignment": 1}, {"hinge": 1}, {"adversarial_radius": 0.5}]
)
def test_each_harder_loss_is_higher_and_has_a_finite_gradient(glyphs, choice):
    plain, harder = module(copies=2), module(copies=2, **choice)
    loss = harder.training_step(first_batch(glyphs), 0)
    assert loss > plain.training_step(first_batch(glyphs), 0)
    loss.backward()
    assert all(weight.grad.isfinite().all() for weight in harder.parameters())


@pytest.mark.filterwarnings("ignore:.*self.log")
def test_early_epochs_leave_the_harder_losses_out(glyphs):
    early = module(copies=2, alignment=1, hinge=1, adversarial_radius=0.5, early_epochs=1)
    batch = first_batch(glyphs)
    assert early.training_step(batch, 0) == module().training_step(batch, 0)


def test_pretraining_names_classes_by_their_place_and_then_gives_way_to_episodes(glyphs):
    split = glyphs.splits["train"]
    whole = Episodes(split, ways=7, shots=0, queries=2, seed=0)
    data = EpisodeDataModule(
        *[episodes(glyphs, "train")] * 2,
        train_episodes=3,
        val_episodes=1,
        pretraining=Pretraining(whole, epochs=1),
    )
    data.trainer = SimpleNamespace(global_rank=0, world_size=2)
    batches = data.train_dataloader().dataset
    assert [len(batches[number].support) for number in (0, 5, 6)] == [0, 0, 10]
    named = [list(split.classes)[place] for place in batches[5].targets[::2]]
    assert tuple(named) == whole[5].labels


def test_muon_trains(glyphs):
    assert fit(glyphs, module(muon=True), steps=30, max_epochs=1)["val/accuracy"] > 0.65


def test_each_epoch_has_new_training_episodes_and_the_same_validation_ones(glyphs):
    seen = {"train": [], "val": []}

    class Watcher(Callback):
        def on_train_batch_start(self, trainer, model, batch, index):
            seen["train"].append(batch.number)

        def on_validation_batch_start(self, trainer, model, batch, *_):
            seen["val"].append(batch.number)

    fit(glyphs, module(), [Watcher()], num_sanity_val_steps=0)
    assert seen == {"train": [0, 1, 2, 3, 4, 5], "val": 2 * list(range(10))}


def test_the_callback_changes_nothing_about_training(glyphs):
    def outcome(callbacks):
        model = module()
        fit(glyphs, model, callbacks)
        return model.state_dict(), torch.get_rng_state(), [m.training for m in model.modules()]

    torch.testing.assert_close(outcome([callback(glyphs)]), outcome([]), rtol=0, atol=0)


def test_the_callback_logs_each_bound_and_skips_the_sanity_check(glyphs):
    certification, at_start = callback(glyphs), []

    class Watcher(Callback):
        def on_train_start(self, *_):
            at_start.append(certification.seconds)

    logged = fit(glyphs, module(), [certification, Watcher()], num_sanity_val_steps=2)
    assert at_start == [0]
    radii = [logged[f"val/{bound}/mean_radius"] for bound in ("quantile", "median")]
    assert logged["val/mean_radius"] == pytest.approx(sum(radii) / 2)
    for bound in ("quantile", "median"):
        shares = [logged[f"val/{bound}/certified_accuracy@{r}"] for r in (0, 0.0625, 0.25, 0.5)]
        assert shares == sorted(shares, reverse=True)
        assert shares[0] <= 1 - logged[f"val/{bound}/abstention_rate"] + 1e-6
        assert logged[f"val/{bound}/samples"] == 32
        assert (logged[f"val/{bound}/mean_radius"] > 0) == (shares[0] > 0)


def test_the_callback_runs_when_max_steps_cuts_an_epoch_short_and_can_stop_early(glyphs):
    certification = callback(glyphs, StoppingRule(alpha=0.05, radii=(0.1,), max_samples=300))
    logged = fit(glyphs, module(), [certification], steps=50, max_steps=2)
    assert "val/median/certified_accuracy@0.1" in logged
    assert logged["val/median/samples"] < 300


def test_ranks_train_on_different_episodes(glyphs):
    def numbers(rank):
        data = EpisodeDataModule(*[episodes(glyphs, "train")] * 2, train_episodes=3, val_episodes=1)
        data.trainer = SimpleNamespace(global_rank=rank, world_size=2)
        return [batch.number for batch in data.train_dataloader()]

    assert (numbers(0), numbers(1)) == ([0, 2, 4], [1, 3, 5])
