"""A model folder that is not what it says is refused, before it takes time or memory."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from glat_fast import GLAT, GLATConfig, Translator
from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.model.network import Network
from glat_fast.store import tensors


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored/v2/glat", tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("width", "embedding is"),
        ("feed_forward", "down.weight is"),
        ("encoder_layers", "lacks encoder"),
        ("decoder_layers", "lacks decoder"),
    ],
)
def test_a_huge_config_builds_no_network(folder, monkeypatch, name, cause):
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {name: 1_000_000}))
    monkeypatch.setattr(Network, "__init__", lambda *_: pytest.fail("it was built"))
    with pytest.raises(UserError, match=f"model.safetensors does not hold .*{cause}"):
        GLAT.load(folder)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("name", ["embedding", "embedding.scale", "decoder.norm.gain"])
def test_weights_that_are_not_finite(folder, name, value):
    path = folder / "model.safetensors"
    weights = tensors.compact(load_file(path)) if name.endswith("scale") else load_file(path)
    weights[name].view(-1)[3] = value
    save_file({key: x.clone() for key, x in weights.items()}, path)
    with pytest.raises(UserError, match=f"model.safetensors is damaged: {name} holds a NaN"):
        GLAT.load(folder)


def test_scales_that_do_not_fit(folder):
    path = folder / "model.safetensors"
    weights = tensors.compact(load_file(path)) | {"embedding.scale": torch.ones(2)}
    save_file({key: x.clone() for key, x in weights.items()}, path)
    with pytest.raises(UserError, match="a scale for each row"):
        GLAT.load(folder)


@pytest.mark.parametrize("name", ["model", "frozen", "teacher"])
def test_weights_that_were_zeroed(tmp_path, name):
    copy = shutil.copytree(Path(__file__).parent / "stored/v4/both", tmp_path / "model")
    data = (path := copy / f"{name}.safetensors").read_bytes()
    path.write_bytes(data[: len(data) * 3 // 4].ljust(len(data), b"\0"))
    with pytest.raises(UserError, match=f"{name}.safetensors is damaged"):
        Translator.load(copy)


@pytest.mark.parametrize("writes", range(3))
def test_a_save_that_is_killed_leaves_a_model(tmp_path, monkeypatch, writes):
    model = GLAT(GLATConfig(vocab_size=9, width=8, feed_forward=8))
    model.save(tmp_path)
    model.embedding.data += 1
    real, left = Path.replace, [*range(writes)]
    monkeypatch.setattr(Path, "replace", lambda *paths: (left.pop(), real(*paths)))
    with pytest.raises(IndexError):
        model.save(tmp_path)
    assert torch.equal(GLAT.load(tmp_path).embedding, model.embedding) == (writes == 2)


def test_a_config_has_the_defaults_of_train():
    assert (GLATConfig().copy, GLATConfig(arch="at").copy) == ("soft", "uniform")


def test_each_way_to_run_out_of_memory_is_known():
    with pytest.raises(RuntimeError) as allocator:
        torch.empty(1 << 60, dtype=torch.int8)
    capture = RuntimeError("CUDA error: operation failed due to a previous error during capture")
    assert not is_out_of_memory(capture)
    capture.__context__ = RuntimeError("CUDA error: out of memory")
    cublas = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")
    errors = allocator.value, capture, cublas, torch.OutOfMemoryError(), MemoryError()
    assert all(map(is_out_of_memory, errors))
