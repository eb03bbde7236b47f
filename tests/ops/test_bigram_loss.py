import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near, doubles, ids, leaf
from oracles import bigram_loss_by_every_path, lattice

import glat_fast
from glat_fast import ops
from glat_fast.model.packing import padded
from glat_fast.ops._common import frames


def lengths_of(targets):
    return ids([len(row) for row in targets])


def test_three_uniform_frames(run):
    """The count is 7/27, and the expected length 14/9."""
    log_prob = torch.zeros(1, 3, 3).log_softmax(2)
    assert_near(run.ctc_bigram_loss(log_prob, ids([[1, 2]]), ids([3]), ids([2]), blank=0), 2 / 3)


@pytest.mark.parametrize(
    ("sizes", "targets"),
    [
        ([5, 3], [[0, 1, 2], [2, 2]]),
        ([5], [[0, 1, 0, 1]]),
        ([4, 1, 0, 2], [[1, 1, 1], [2], [0, 2], [0, 1]]),
        ([3, 4], [[], [2, 0]]),
    ],
)
@pytest.mark.parametrize("sharpness", [0.5, 3])
def test_against_every_path(each, sizes, targets, sharpness):
    leaves = leaf(len(sizes), 5, 6, scale=sharpness), leaf(4, 6, scale=0.5), leaf(4)
    exact = doubles(*leaves)
    rows = [row[:size] for row, size in zip(F.linear(*exact).log_softmax(2), sizes, strict=True)]
    truth = bigram_loss_by_every_path(rows, targets, 3)
    wanted = torch.autograd.grad(truth, exact)
    rest = padded(targets), ids(sizes), lengths_of(targets)
    for loss in (
        each.ctc_bigram_loss(F.linear(*leaves).log_softmax(2), *rest, blank=3),
        each.linear_ctc_bigram_loss(*leaves[:2], *rest, blank=3, bias=leaves[2]),
    ):
        assert_near(loss, truth)
        assert_near(torch.autograd.grad(loss, leaves), wanted, slack=3)


def test_a_count_above_the_targets_earns_no_more(run):
    log_prob = (30.0 * F.one_hot(ids([[1, 2, 1, 2, 1, 2]]))).log_softmax(2)
    loss = run.ctc_bigram_loss(log_prob, ids([[1, 2]]), ids([6]), ids([2]), blank=0)
    assert_near(loss, 1 - 2 * 1 / (5 + 1))


def test_nothing_to_match_costs_nothing(run):
    logits = leaf(1, 1, 3)
    loss = run.ctc_bigram_loss(logits.log_softmax(2), ids([[1]]), ids([1]), ids([1]), blank=0)
    assert loss == 0 and not torch.autograd.grad(loss, logits)[0].any()


def test_impossible_words_and_padding_give_finite_gradients(run):
    log_prob = torch.randn(2, 6, 4).index_fill(2, ids([1]), -torch.inf).log_softmax(2)
    log_prob[1, 4:] = torch.nan
    rest = ids([[1, 2, 3], [2, 3, -100]]), ids([6, 4]), ids([3, 2])
    loss = run.ctc_bigram_loss(log_prob.requires_grad_(), *rest, blank=0)
    (grad,) = torch.autograd.grad(loss, log_prob)
    assert 0 < loss < 1 and grad.isfinite().all() and not grad[1, 4:].any()


@pytest.mark.parametrize("dtype", FLOATS)
def test_chunks_that_cut_through_sentences(fast, monkeypatch, dtype):
    for backend in ("native", "triton"):
        monkeypatch.setattr(f"{frames.__name__}.{backend}.CHUNK_ELEMENTS", 1)
        monkeypatch.setattr(f"{frames.__name__}.{backend}.LEAST_ROWS", 4)
    batch, size = (2, 5) if fast.emulated else (5, 37)
    leaves = leaf(batch, 2 * size, 8, dtype=dtype), leaf(7, 8, dtype=dtype), leaf(7, dtype=dtype)
    rest, exact = lattice(batch, 2 * size, size, 7, blank=2), doubles(*leaves)
    loss = fast.linear_ctc_bigram_loss(*leaves[:2], *rest, blank=2, bias=leaves[2])
    with glat_fast.backend("reference"):
        truth = ops.linear_ctc_bigram_loss(*exact[:2], *rest, blank=2, bias=exact[2])
    assert_near(loss, truth, dtype)
    assert_near(torch.autograd.grad(loss, leaves), torch.autograd.grad(truth, exact), dtype, 3)
