import zipfile

import pytest
import torch
from safetensors.torch import save_file

from fewshot_cert import InputError
from fewshot_cert.encoders.tensor_files import read_tensor_file, write_tensor_file

WEIGHTS = {"layer.weight": torch.arange(3000.0)}
WRITERS = {
    "ours": lambda path: write_tensor_file(path, WEIGHTS, {"sigma": 0.25}),
    "safetensors": lambda path: save_file(WEIGHTS, path),
    "state_dict": lambda path: torch.save(WEIGHTS, path),
    "lightning": lambda path: torch.save({"state_dict": WEIGHTS, "epoch": 3}, path),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_kind_of_file_is_read_whatever_its_suffix(tmp_path, writer):
    WRITERS[writer](tmp_path / "weights.bin")
    torch.testing.assert_close(read_tensor_file(tmp_path / "weights.bin").tensors, WEIGHTS)


@pytest.mark.parametrize("writer", ["ours", "state_dict"])
def test_one_flipped_bit_or_a_missing_end_is_noticed(tmp_path, writer):
    WRITERS[writer](path := tmp_path / "weights")
    whole = path.read_bytes()
    for damaged in (whole[:6000] + bytes([whole[6000] ^ 1]) + whole[6001:], whole[:-1000], b""):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            read_tensor_file(path)


def test_a_file_written_on_a_gpu_is_read_onto_the_cpu(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
        torch.save(WEIGHTS, tmp_path / "weights")
    torch.testing.assert_close(read_tensor_file(tmp_path / "weights").tensors, WEIGHTS)


class Bytes:
    def __reduce__(self):
        return bytearray, (10**6,)


def nested():
    lists = []
    for _ in range(60):
        lists = [lists, lists]
    return lists


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (torch.zeros(1).expand(10**6, 10**6), "unfolds to far more"),
        ([torch.zeros(1000)] * 1000, "unfolds to far more"),
        (nested(), "unfolds to far more"),
        (Bytes(), "calls '__builtin__.bytearray'"),
    ],
    ids=["strides", "repeats", "lists", "bytearray"],
)
def test_a_small_file_cannot_ask_for_much_memory(tmp_path, value, reason):
    torch.save({"value": value}, tmp_path / "weights")
    with pytest.raises(InputError, match=reason):
        read_tensor_file(tmp_path / "weights")


def test_an_archive_that_unpacks_to_far_more_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "weights", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weights/data/0", bytes(10**6))
    with pytest.raises(InputError, match="unfolds to far more"):
        read_tensor_file(tmp_path / "weights")
