"""The links' op, and the beam search over them."""

import itertools
import math
from collections import defaultdict

import pytest
import torch
from harness import assert_near, doubles, ids, leaf

from glat_fast import backend, ops


@pytest.mark.parametrize(("vertices", "depth", "reach"), [(5, 3, 2), (37, 35, 0), (66, 8, 70)])
def test_links_mix_each_heads_softmax(run, vertices, depth, reach):
    floats = (
        leaf(2, vertices, 2, depth),
        leaf(2, vertices, 2, depth),
        leaf(2, vertices, 2),
        leaf(2, reach),
    )
    (queries, keys, gates, bias), lengths = (truth := doubles(*floats)), [vertices, vertices // 2]
    wanted = torch.full((2, vertices, vertices - 1), -torch.inf, dtype=torch.float64)
    for b, i in ((row, n) for row in range(2) for n in range(lengths[row] - 1)):
        scores = (queries[b, i] * keys[b, i + 1 : lengths[b]]).sum(2).T / depth**0.5
        steps = torch.arange(scores.shape[1]).clamp(max=reach - 1)
        chances = (scores + (bias[:, steps] if reach else bias.sum())).softmax(1)
        wanted[b, i, : len(steps)] = (gates[b, i].softmax(0) @ chances).log()
    links = run.dag_links(*floats[:3], ids(lengths), step_bias=floats[3])
    assert_near(links, wanted)
    upstream = torch.randn_like(links)
    assert_near(
        torch.autograd.grad(links, floats, upstream),
        torch.autograd.grad(wanted, truth, upstream),
        slack=3,
    )


def test_a_head_with_no_open_step_adds_nothing(each):
    heads, bias = torch.zeros(1, 3, 1, 4), torch.tensor([[-torch.inf, 0]])
    links = each.dag_links(heads, heads, heads[..., 0], ids([3]), step_bias=bias)
    assert_near(links.exp(), [[[0, 1], [0, 0], [0, 0]]])


def lattice(vertices, k):
    scores, words = torch.randn(2, vertices, 6).log_softmax(2).topk(k)
    return scores, words, torch.randn(2, vertices, vertices - 2), ids([vertices, vertices - 1])


def test_a_beam_that_holds_everything_ranks_every_sequence(each):
    (scores, words, links, lengths), lm = (
        lattice(5, 2),
        ops.NGramLM.estimate([[1, 2, 3], [2, 2, 5]]),
    )
    options = {"lm": lm, "lm_weight": 0.3, "token_bonus": 0.2, "length_penalty": 0.7}
    found = each.dag_beam_search(
        scores, words, links, lengths, pad_id=-1, blank=0, beam=999, n_best=6, **options
    )
    for b, size in enumerate(lengths.tolist()):
        totals = defaultdict(float)
        for inner in (
            x for n in range(size - 1) for x in itertools.combinations(range(1, size - 1), n)
        ):
            path = 0, *inner, size - 1
            if all(j - i <= 3 for i, j in itertools.pairwise(path)):
                steps = sum(links[b, i, j - i - 1] for i, j in itertools.pairwise(path))
                for picks in itertools.product(range(2), repeat=len(path)):
                    text = tuple(x for x in words[b, path, picks].tolist() if x)
                    totals[text] += math.exp(steps + scores[b, path, picks].sum())
        ranks = {
            x: (math.log(p) + 0.3 * lm.score(x) + 0.2 * len(x)) / (len(x) + 1) ** 0.7
            for x, p in totals.items()
        }
        best = sorted(ranks, key=ranks.get, reverse=True)[:6]
        assert [tuple(row[row >= 0].tolist()) for row in found.tokens[b]] == best
        assert_near(found.scores[b], [ranks[x] for x in best])


def test_a_narrow_beam_follows_the_reference():
    graph, options = lattice(30, 3), {"pad_id": -1, "blank": 0, "beam": 4, "n_best": 2}
    with backend("reference"):
        wanted = ops.dag_beam_search(*graph, **options)
    torch.testing.assert_close(ops.dag_beam_search(*graph, **options), wanted)


@pytest.mark.parametrize("scale", [1, 30])
def test_the_loss_holds_however_sharp_the_graph(fast, scale):
    floats, lengths = (
        (leaf(2, 9, 40, scale=scale), leaf(2, 40, 39, scale=scale)),
        (ids([40, 31]), ids([9, 6])),
    )
    truth = doubles(*floats)
    with backend("reference"):
        wanted = ops.dag_loss(*truth, *lengths)
    assert_near(loss := fast.dag_loss(*floats, *lengths), wanted)
    assert_near(torch.autograd.grad(loss, floats), torch.autograd.grad(wanted, truth), slack=scale)
