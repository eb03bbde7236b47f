"""Choosing a backend and an instruction set."""

import threading

import pytest
import torch
from calls import DEVICE_OPS, DIFFERENTIABLE, OPS, arguments, tensors
from harness import python

import glat_fast
from glat_fast import _C, ops
from glat_fast.ops import backends


@pytest.mark.parametrize("op", OPS)
def test_defaults(op):
    assert ops.resolve_backend(op, "cpu") == "native"
    assert ops.resolve_backend(op, "meta") == ("reference" if op in DEVICE_OPS else "native")


def test_a_block_beats_the_environment_and_ends(monkeypatch):
    monkeypatch.setenv("GLAT_FAST_BACKEND", "reference")
    with pytest.raises(KeyError), glat_fast.backend("native"):
        assert ops.resolve_backend("glance", "cpu") == "native"
        raise KeyError
    assert ops.resolve_backend("glance", "cpu") == "reference"


def test_a_block_holds_in_its_own_thread():
    seen = []
    with glat_fast.backend("reference"):
        thread = threading.Thread(target=lambda: seen.append(ops.resolve_backend("glance", "cpu")))
        thread.start()
        thread.join()
    assert seen == ["native"]


def test_what_cannot_run_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="no backend 'fast'"), glat_fast.backend("fast"):
        pass
    with glat_fast.backend("native"), pytest.raises(ValueError, match="not on cuda"):
        ops.resolve_backend("glance", "cuda")
    with pytest.raises(ValueError, match="not 'glimpse'"):
        ops.resolve_backend("glimpse", "cpu")
    monkeypatch.setenv("GLAT_FAST_BACKEND", "fast")
    with pytest.raises(ValueError, match="no backend 'fast'"):
        ops.ctc_collapse(**arguments("ctc_collapse"))


@pytest.mark.parametrize("op", DIFFERENTIABLE)
def test_backward_uses_the_backend_of_forward(op, monkeypatch):
    args = arguments(op)
    result = getattr(ops, op)(**args)
    monkeypatch.setattr(backends, "_constant_choice", None)  # choosing again would fail
    (result[0] if op == "glance" else result).sum().backward()
    assert all(x.grad.any() for x in tensors(args).values() if x.requires_grad)


def test_the_ops_import_little_and_follow_the_isa_variable():
    program = """
        import sys, glat_fast.ops
        print(glat_fast._C.isa(), *{"sentencepiece", "sacrebleu", "typer", "rich", "safetensors",
              "triton", "torch._dynamo", "glat_fast.model"} & sys.modules.keys())
    """
    assert python("-c", program, GLAT_FAST_ISA="portable").stdout == "portable\n"


def test_an_unknown_isa_is_refused():
    result = python("-m", "glat_fast", "info", GLAT_FAST_ISA="avx9", status=1)
    runs = ", ".join(_C.supported_isas())
    assert result.stderr == f"error: GLAT_FAST_ISA is 'avx9'; this CPU runs {runs}\n"


def test_without_triton():
    program = """
        import sys
        sys.modules["triton"] = None
        import torch, glat_fast
        from glat_fast import ops
        print(ops.ctc_collapse(torch.tensor([[1, 1, 0, 1]]), blank=0, pad_id=-1).tokens.tolist())
        print(ops.resolve_backend("glance", "cuda"), ops.resolve_backend("ctc_loss", "cuda:1"))
        with glat_fast.backend("triton"):
            pass
    """
    result = python("-W", "always", "-c", program, status=1)
    assert result.stdout == "[[1, 1, -1, -1]]\nreference reference\n"
    assert result.stderr.count("using the slow reference backend") == 1
    assert "the triton backend cannot run here" in result.stderr


def test_the_bridge_checks_what_it_is_given():
    tokens, sizes = torch.zeros(2, 3, dtype=torch.int64), torch.zeros(2, dtype=torch.int64)
    for out in (tokens[:1], tokens.int(), tokens.T.contiguous().T, tokens.to("meta")):
        with pytest.raises((TypeError, ValueError)):
            _C.ctc_collapse(tokens, None, 0, -1, out, sizes)
