"""What only a GPU can show. `make gpu` runs these, and then times it."""

import warnings

import pytest
import torch

from tests.commands import SHORT_TRAINING, SMALL_BUDGET, run, summary
from tests.toys import random_classifier

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CALL = {"n": 2000, "max_samples": 2000, "seed": 0}


def on_gpu(encoder):
    return encoder.cuda()


def test_embeddings_are_the_cpus():
    (here, queries), (there, _) = random_classifier(), random_classifier(wrap=on_gpu)
    expected, found = here.sampler.clean(queries), there.sampler.clean(queries)
    torch.testing.assert_close(found.cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "auto"])
@pytest.mark.parametrize("wrap", [on_gpu, lambda encoder: torch.compile(on_gpu(encoder))])
def test_certificates_are_the_cpus_but_for_the_noise(precision, wrap):
    here, queries = random_classifier()
    there, _ = random_classifier(wrap=wrap, precision=precision)
    expected, found = here.certify(queries, **CALL), there.certify(queries, **CALL)
    assert [c.label for c in found] == [c.label for c in expected]
    assert [c.radius for c in found] == pytest.approx([c.radius for c in expected], rel=0.15)
    assert there.certify(queries[1:], **CALL) == found[1:]


def test_the_host_waits_no_more_often_for_more_blocks():
    classifier, queries = random_classifier(wrap=on_gpu, batch_size=32)

    def waits(draws):
        embeddings = classifier.sampler.noisy(queries[0], seed=0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                embeddings(0, draws)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    assert 0 < waits(2048) <= waits(32)


def test_too_little_memory_shrinks_the_batch():
    classifier, queries = random_classifier(wrap=on_gpu, batch_size=2**16)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        assert [c.label for c in classifier.certify(queries, **CALL)] == [0, 1, 2]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert classifier.sampler.encoder.batch_size(queries.shape[1:]) < 2**16


def test_a_whole_run_in_half_precision(tmp_path):
    settings = (
        "experiment=robust recipe.pretrain_epochs=0 trainer.precision=16-mixed precision=auto"
    )
    run("train", *SMALL_BUDGET, *SHORT_TRAINING, *settings.split(), f"output_dir={tmp_path}")
    found = summary(tmp_path)
    assert (found["precision"], found["device"]) == ("float16", torch.cuda.get_device_name())
