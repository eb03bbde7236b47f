"""linear_argmax and linear_max."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near, leaf, strided

from glat_fast.ops._common import projection
from glat_fast.ops.linear_argmax import native


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(native, "TILE_ROWS", 16)
    monkeypatch.setattr(native, "TILE_ELEMENTS", 16 * 128)


def check(run, hidden, weight, bias):
    logits = F.linear(hidden.double(), weight.double(), None if bias is None else bias.double())
    first_best = (logits == logits.amax(-1, keepdim=True)).int().argmax(-1)
    log_prob, indices = run.linear_max(hidden, weight, bias)
    torch.testing.assert_close(run.linear_argmax(hidden, weight, bias), first_best)
    torch.testing.assert_close(indices, first_best)
    assert log_prob.dtype == torch.float32
    assert_near(log_prob, logits.log_softmax(-1).amax(-1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "vocab"), [((5,), 2), ((3, 11, 19), 507), ((260, 70), 130), ((1, 8), 17_000)]
)
def test_against_fp64(run, dtype, shape, vocab):
    """On small integers, which every type multiplies exactly, and which tie often."""
    sizes = shape, (vocab, shape[-1]), (vocab,)
    hidden, weight, bias = (torch.randint(-1, 2, size).to(dtype) for size in sizes)
    check(run, hidden, weight, None)
    if vocab < 1000:
        check(run, strided(hidden), strided(weight), strided(bias))


def test_real_numbers(run):
    check(run, torch.randn(20, 33), torch.randn(300, 33), torch.randn(300))


@pytest.mark.parametrize("hardware", [False, True])
def test_autocast_with_and_without_bf16_hardware(run, monkeypatch, hardware):
    monkeypatch.setattr(projection, "CPU_HAS_BF16", hardware)
    hidden, weight = torch.randint(-2, 3, (9, 12)).bfloat16(), torch.randint(-2, 3, (200, 12))
    with run.autocast(torch.bfloat16):
        check(run, hidden, weight.float(), torch.randint(3, (200,)).float())


def test_negative_logits_and_a_tie_across_tiles(run):
    weight = -1 - torch.rand(1001, 4)
    weight[[1000, 700]] = -0.5
    assert run.linear_argmax(torch.ones(20, 4), weight).tolist() == [700] * 20
    weight[3] = -0.5
    assert run.linear_argmax(torch.ones(20, 4), weight).tolist() == [3] * 20


def test_words_closed_by_the_bias(run):
    bias = torch.full((400,), -math.inf)
    hidden, weight = torch.randn(20, 4), torch.randn(400, 4)
    assert run.linear_argmax(hidden, weight, bias).tolist() == [0] * 20
    bias[[390, 395]] = 0
    check(run, hidden, weight, bias)


def test_nan_wins_as_in_torch(run):
    hidden, weight = torch.randn(20, 4), torch.randn(300, 4)
    weight[[200, 290]] = hidden[0] = math.nan
    log_prob, indices = run.linear_max(hidden, weight)
    assert indices.tolist() == [0] + [200] * 19
    assert log_prob.isnan().all()


def test_there_is_no_gradient(run):
    assert not run.linear_max(leaf(2, 3), leaf(4, 3), leaf(4)).log_prob.requires_grad
