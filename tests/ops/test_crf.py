import itertools

import pytest
import torch
from harness import assert_near, doubles, ids, leaf

from glat_fast import backend, ops
from glat_fast.compat.fairseq import DynamicCRF


def chains(batch, positions, width, rank, scale=1.0):
    floats = leaf(batch, positions, width, scale=3), leaf(11, rank, scale=scale), leaf(11, rank)
    return (
        floats,
        torch.randint(11, (batch, positions, width)),
        torch.randint(width, (batch, positions)),
    )


def path_score(scores, words, left, right, places):
    at = torch.arange(len(places)), ids(list(places))
    return scores[at].sum() + (left[words[at][:-1]] * right[words[at][1:]]).sum()


@pytest.mark.parametrize("scale", [0.3, 20])
def test_the_loss_and_the_best_path_are_those_of_every_path(run, scale):
    (floats, words, targets), lengths = chains(4, 4, 3, 5, scale), ids([4, 2, 1, 0])
    (scores, left, right), losses, best = (truth := doubles(*floats)), [], []
    for b, length in enumerate(lengths.tolist()):
        paths = [*itertools.product(range(3), repeat=length)]
        every = torch.stack([path_score(scores[b], words[b], left, right, x) for x in paths])
        losses.append(every.logsumexp(0) - every[paths.index(tuple(targets[b, :length].tolist()))])
        best.append(every.max())
    words[1, 2:], targets[1, 2:] = -100, -100
    inputs, upstream = (floats[0], words, *floats[1:]), torch.arange(1.0, 5)
    loss = run.crf_loss(*inputs, targets, lengths, reduction="none")
    assert_near(loss, torch.stack(losses))
    wanted = torch.autograd.grad(torch.stack(losses), truth, upstream)
    assert_near(torch.autograd.grad(loss, floats, upstream), wanted, slack=5)
    tokens, score = run.crf_decode(*inputs, lengths, pad_id=-1)
    assert_near(score, torch.stack(best))
    assert (tokens >= 0).sum(1).tolist() == lengths.tolist()


@pytest.mark.parametrize(("width", "rank"), [(64, 32), (70, 19)])
def test_wide_chains_follow_the_reference(fast, width, rank):
    (floats, words, targets), lengths = chains(3, 4, width, rank, 0.3), ids([4, 3, 4])
    floats[0].data[:, :, 1::7] = -torch.inf
    targets[:2] = targets[:2] // 7 * 7
    targets[2, 1] = 1  # which no path can take
    truth = doubles(*floats)
    with backend("reference"):
        wanted = ops.crf_loss(truth[0], words, *truth[1:], targets, lengths, reduction="none")
        path = ops.crf_decode(truth[0], words, *truth[1:], lengths, pad_id=-1)
    loss = fast.crf_loss(floats[0], words, *floats[1:], targets, lengths, reduction="none")
    assert_near(loss, wanted)
    assert loss[2] == torch.inf
    assert_near(torch.autograd.grad(loss.sum(), floats), torch.autograd.grad(wanted.sum(), truth))
    assert torch.equal(
        fast.crf_decode(floats[0], words, *floats[1:], lengths, pad_id=-1)[0], path[0]
    )


def test_fairseqs_module():
    crf, emissions, masks = (
        DynamicCRF(4, low_rank=3),
        torch.randn(1, 4, 4),
        ids([[1, 1, 1, 0]]).bool(),
    )
    paths = ids([[*x, 0] for x in itertools.product(range(4), repeat=3)])
    every = crf(emissions.expand(64, -1, -1), paths, masks.expand(64, -1))
    assert_near(every.exp().sum(), 1)
    shares, tokens = crf.forward_decoder(emissions, masks)
    assert tokens[0, :3].tolist() == paths[every.argmax(), :3].tolist()
    words = torch.arange(4).expand(4, 4)
    assert_near(
        shares.sum(), path_score(emissions[0], words, crf.E1.weight, crf.E2.weight, tokens[0, :3])
    )
    assert crf(emissions, paths[:1], masks, beam=1).abs() < 1e-5
