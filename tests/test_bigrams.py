"""The losses that a CTC model takes from one projection."""

import pytest
import torch
import torch.nn.functional as F
from harness import assert_near, ids
from oracles import bigram_loss_by_every_path

from glat_fast.model.packing import Packing, padded
from glat_fast.model.vocabulary import Projection
from glat_fast.ops.nn.ngram_losses import Losses


def projected(hidden, sizes, weight, bias, targets, blank=None):
    rows, lengths = Packing.of(ids(sizes), hidden.device), ids([len(row) for row in targets])
    words = Projection(weight, bias)
    return Losses(rows.pad(hidden), rows.lengths, words, blank, padded(targets), lengths)


def losses(*arguments):
    both = projected(*arguments)
    return both.bigram(), both.ctc()


@pytest.mark.parametrize(
    ("sizes", "targets"),
    [
        ([5, 3], [[0, 1, 2], [2, 2]]),
        ([5], [[0, 1, 0, 1]]),
        ([4, 1, 2], [[1, 1, 1], [2], [0, 1]]),
        ([3, 4], [[], [2, 0]]),
    ],
)
@pytest.mark.parametrize("sharpness", [0.5, 3])
def test_both_losses_and_their_gradients(sizes, targets, sharpness):
    leaves = [sharpness * torch.randn(sum(sizes), 6), torch.randn(4, 6) / 2, torch.randn(4)]
    exact = [leaf.double().requires_grad_() for leaf in leaves]
    hidden, weight, bias = (leaf.requires_grad_() for leaf in leaves)
    rows = F.linear(*exact).log_softmax(1).split(sizes)
    in_order = sum(
        F.ctc_loss(row, ids(target), [len(row)], [len(target)], 3, "sum", zero_infinity=True)
        for row, target in zip(rows, targets, strict=True)
    )
    truths = bigram_loss_by_every_path(rows, targets, 3), in_order
    for loss, truth in zip(losses(hidden, sizes, weight, bias, targets), truths, strict=True):
        assert_near(loss, truth)
        wanted = torch.autograd.grad(truth, exact, retain_graph=True)
        assert_near(torch.autograd.grad(loss, leaves, retain_graph=True), wanted, slack=3)


@pytest.mark.parametrize(
    ("sizes", "targets", "order"),
    [
        ([6, 5], [[0, 1, 0, 1, 0, 1], [1, 0, 0, 1]], 4),
        ([7, 2, 4], [[1, 1, 0, 1, 0], [0], [0, 1, 0]], 4),
        ([6, 3], [[0, 1, 0, 1, 0], [1, 1, 1]], 3),
        ([4, 3], [[0, 1, 0, 1], []], 2),
    ],
)
def test_longer_ngrams_against_every_path(sizes, targets, order):
    leaves = [torch.randn(sum(sizes), 6), torch.randn(3, 6) / 2, torch.randn(3) / 2]
    exact = [leaf.double().requires_grad_() for leaf in leaves]
    hidden, weight, bias = (leaf.requires_grad_() for leaf in leaves)
    rows = F.linear(*exact).log_softmax(1).split(sizes)
    truth = bigram_loss_by_every_path(rows, targets, 2, order)
    loss = projected(hidden, sizes, weight, bias, targets).ngram(order)
    assert truth < 0.9999
    assert_near(loss, truth)
    assert_near(torch.autograd.grad(loss, leaves), torch.autograd.grad(truth, exact), slack=3)


@pytest.mark.parametrize(
    ("path", "target", "wanted"),
    [
        ([0, 0, 1, 3, 3, 2, 2, 0, 1], [0, 1, 2, 0, 1], 0),
        ([0, 1, 2, 0, 1, 2, 0, 3, 3], [0, 1, 2, 0], 1 - 2 * 1 / (4 + 1)),
        ([0, 1, 3, 0, 1, 2], [0, 1, 2, 0, 1, 2], 1),
        ([0, 1], [0, 1], 0),
    ],
)
def test_the_4_grams_of_a_certain_path(path, target, wanted):
    hidden = (30.0 * F.one_hot(ids(path), 4)).requires_grad_()
    loss = projected(hidden, [len(path)], torch.eye(4), None, [target]).ngram(4)
    assert loss.item() == pytest.approx(wanted, abs=1e-5)
    assert torch.autograd.grad(loss, hidden)[0].isfinite().all()


@pytest.mark.parametrize("frozen", [True, False])
def test_a_blank_apart_from_the_words(frozen):
    hidden, weight = torch.randn(9, 6), torch.randn(5, 6, requires_grad=True)
    rest = None, [[0, 1, 2], [3, 3]]
    (whole,) = torch.autograd.grad(sum(losses(hidden, [5, 4], weight, *rest)), weight)
    words = F.pad(weight.detach()[:-1], (0, 0, 0, 1)).requires_grad_(not frozen)
    blank = weight.detach()[-1:].requires_grad_()
    sum(losses(hidden, [5, 4], words, *rest, blank)).backward()
    assert_near(blank.grad, whole[-1:])
    assert words.grad is None if frozen else torch.allclose(words.grad[:-1], whole[:-1])
