"""The bigram loss, against a sum over every path."""

import itertools
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from harness import assert_near, ids

from glat_fast.batching import padded
from glat_fast.model import bigrams
from glat_fast.model.packing import Packing


def by_every_path(log_probs, targets):
    """`log_probs` has [T, V] for each row, and the blank is the last id."""
    matched = size = 0
    for row, target in zip(log_probs, targets, strict=True):
        (frames, vocab), expected, length = row.shape, Counter(), 0
        for path in itertools.product(range(vocab), repeat=frames):
            chance = row[range(frames), path].sum().exp()
            words = [word for word, _ in itertools.groupby(path) if word != vocab - 1]
            length = length + chance * len(words)
            for pair in itertools.pairwise(words):
                expected[pair] = expected[pair] + chance
        for pair, count in Counter(itertools.pairwise(target)).items():
            matched = matched + min(expected[pair], count)
        size = size + max(length - 1, 0) + max(len(target) - 1, 0)
    return 1 - 2 * matched / size


def losses(hidden, sizes, weight, bias, targets):
    rows, target = Packing.of(ids(sizes), hidden.device), padded(targets)
    scores = bigrams.frames(hidden, rows, weight[:-1], weight[-1:], bias, target)
    lengths = ids([len(row) for row in targets])
    return bigrams.bigram_loss(scores, target, lengths), bigrams.ctc_loss(scores, target, lengths)


def test_three_uniform_frames():
    loss, _ = losses(torch.zeros(3, 2), [3], torch.zeros(3, 2), None, [[0, 1]])
    assert_near(loss, 2 / 3)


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
    truths = by_every_path(rows, targets), in_order
    for loss, truth in zip(losses(hidden, sizes, weight, bias, targets), truths, strict=True):
        assert_near(loss, truth)
        wanted = torch.autograd.grad(truth, exact, retain_graph=True)
        assert_near(torch.autograd.grad(loss, leaves, retain_graph=True), wanted, slack=3)


def test_nothing_to_match_costs_nothing():
    hidden = torch.randn(1, 4, requires_grad=True)
    loss, _ = losses(hidden, [1], torch.randn(3, 4), None, [[1]])
    assert loss == 0 and not torch.autograd.grad(loss, hidden)[0].any()
