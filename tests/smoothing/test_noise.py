import pytest
import torch
from scipy.stats import kstest

from fewshot_cert.smoothing.noise import NoiseStream
from fewshot_cert.smoothing.sampler import Sampler
from tests.toys import Function, between, centred, enrolled

IMAGE = torch.full((3, 40, 40), 0.9)


def draws(start, stop, seed=0):
    return NoiseStream(seed, IMAGE.shape, IMAGE.device).add_to(IMAGE, 0.25, start, stop)


def test_a_draw_is_the_same_however_the_stream_is_cut():
    assert torch.equal(draws(0, 70), torch.cat([draws(0, 3), draws(3, 45), draws(45, 70)]))


def test_noise_is_unclipped_gaussian_and_never_repeats():
    noise = (draws(0, 200) - IMAGE).flatten(1) / 0.25
    assert kstest(noise.flatten()[::7], "norm").pvalue > 0.01
    assert (torch.corrcoef(noise) - torch.eye(200)).abs().max() < 0.08


def test_the_encoder_gets_noise_of_size_sigma_in_float32():
    seen = []
    sampler = Sampler(Function(lambda x: seen.append(x) or centred()(x)), 0.3)
    embeddings = sampler.noisy((255 * IMAGE).to(torch.uint8), seed=0)
    seen.clear()  # of the checks on the encoder
    embeddings(0, 50)
    batch = max((x for x in seen if isinstance(x, torch.Tensor)), key=len)
    assert batch.dtype == torch.float32
    assert (batch.mean(), batch.std()) == pytest.approx((0.9, 0.3), abs=0.005)


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_certificates_do_not_depend_on_the_batch_size(batch_size):
    expected = enrolled().certify(between(0.45), n=100, seed=3)
    assert enrolled(batch_size=batch_size).certify(between(0.45), n=100, seed=3) == expected


def test_a_seeded_certificate_does_not_depend_on_the_other_images():
    batch = torch.cat([between(0.1), between(0.3)])
    assert enrolled().certify(batch, seed=0)[1:] == enrolled().certify(batch[1:], seed=0)


def test_copies_of_an_image_and_other_seeds_get_other_noise():
    twins = between(0.3).repeat(2, 1, 1, 1)
    assert len({c.radius for seed in (0, 1) for c in enrolled().certify(twins, seed=seed)}) == 4


def test_without_a_seed_noise_is_fresh_and_the_global_state_untouched():
    radii = set()
    for _ in range(2):
        state = torch.manual_seed(0).get_state()
        radii.add(enrolled().certify(between(0.3))[0].radius)
        assert torch.equal(torch.get_rng_state(), state)
    assert len(radii) == 2
