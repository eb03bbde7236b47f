import pytest
import torch
from harness import FLOATS, assert_near, ids

from glat_fast import ops


def by_every_path(log_probs, tokens, parents, tolerance):
    """One row's tokens, nodes and log-probabilities."""
    found = []
    for last in range(len(tokens)):
        path = [last]
        while path[0] > 0:
            path.insert(0, parents[path[0]])
        if path[0] < 0:
            continue
        words, rows = [tokens[node] for node in path[1:]], log_probs[path]
        words.append(int(rows[-1].argmax()))
        own = rows[range(len(path)), words]
        gaps = (own - rows.amax(1)).round(decimals=9)
        if (gaps >= -tolerance).all() if tolerance else words == rows.argmax(1).tolist():
            found.append(((len(path), round(float(gaps.sum()), 6), -last), words, path, own))
    return max(found, key=lambda one: one[0])[1:]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("nodes", "tolerance"), [(1, 0), (12, 0), (12, 0.7), (128, 1.2)])
def test_against_every_path(run, dtype, nodes, tolerance):
    """The logits are multiples of 1/16, so many tie, and alike in every type."""
    batch, shapes = 2 if run.emulated else 8, [(nodes, 20), (20,), ()]
    hidden, weight, bias = (
        (torch.randint(-2, 3, (count, *shape)) / 4).to(dtype)
        for count, shape in zip((batch, 5, 5), shapes, strict=True)
    )
    log_probs = (hidden.double() @ weight.double().T + bias.double()).log_softmax(2)
    parents = (torch.arange(nodes) - torch.randint(1, 4, (batch, nodes))).clamp(min=-1)
    right = log_probs.argmax(2).gather(1, parents.clamp(min=0))
    tokens = right.where(torch.rand(batch, nodes) < 0.7, torch.randint(5, (batch, nodes)))
    options = {"pad_id": -7, "bias": bias, "tolerance": tolerance}
    got = run.linear_tree_accept(hidden, weight, tokens, parents, **options)
    for b in range(batch):
        words, path, own = by_every_path(
            log_probs[b], tokens[b].tolist(), parents[b].tolist(), tolerance
        )
        rest = nodes - len(path)
        assert got.lengths[b] == len(path) and got.nodes[b].tolist() == path + [-1] * rest
        assert got.tokens[b].tolist() == words + [-7] * rest
        assert_near(got.log_prob[b], [*own, *[0] * rest], dtype)


def test_a_banned_token_stands_under_no_tolerance(run):
    bias, tree = torch.tensor([0, -torch.inf, -5]), (ids([[9, 1, 2]]), ids([[5, 0, 0]]))
    got = run.linear_tree_accept(
        torch.zeros(1, 3, 16), torch.zeros(3, 16), *tree, pad_id=-1, bias=bias, tolerance=1e30
    )
    assert got.tokens.tolist() == [[2, 0, -1]] and got.nodes.tolist() == [[0, 2, -1]]


@pytest.mark.parametrize(("token", "parent"), [(3, 0), (-1, 0), (0, 1), (0, -2)])
def test_a_bad_tree_is_refused_or_flagged(run, token, parent):
    args = torch.zeros(1, 2, 16), torch.zeros(3, 16), ids([[0, token]]), ids([[-1, parent]])
    if run.raises:
        with pytest.raises((ValueError, IndexError), match="tokens" if token else "parents"):
            run.linear_tree_accept(*args, pad_id=-1)
    else:
        assert run.linear_tree_accept(*args, pad_id=-1).lengths.tolist() == [-1]


def test_the_limit_on_nodes():
    tree = torch.zeros(1, 129, dtype=torch.int64)
    with pytest.raises(ValueError, match="129 nodes; the limit is 128"):
        ops.linear_tree_accept(torch.zeros(1, 129, 4), torch.zeros(3, 4), tree, tree, pad_id=0)
