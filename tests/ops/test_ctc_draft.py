import itertools
import math
from collections import Counter

import pytest
import torch
from harness import ids

import glat_fast
from glat_fast import ops
from glat_fast.ops.ctc_draft import reference

OPTIONS = {"blank": 0, "pad_id": -100}


def sure_of(path, doubt=-8.0):
    """A lattice whose frames each have one likely token, and the blank or else a 9."""
    indices = ids([[[token, 0 if token else 9] for token in path]])
    return torch.tensor([0.0, doubt]).expand(1, len(path), 2), indices, ids([len(path)])


def branches(tree, row=0):
    """Each drafted node's tokens from the root."""
    tokens, parents, paths = tree.tokens[row].tolist(), tree.parents[row].tolist(), [()]
    for node in range(1, 1 + int(tree.sizes[row])):
        paths.append((*paths[parents[node]], tokens[node]))
    return paths[1:]


def drafted(run, lattice, prefix, size, **options):
    return branches(
        run.ctc_draft(*lattice, ids([prefix]), ids([len(prefix)]), size, **OPTIONS | options)
    )


@pytest.mark.parametrize(
    ("prefix", "wanted"),
    [
        ([], (1, 2, 2)),
        ([1, 2], (2, 3, 4)),  # the repeat that follows a blank, and not the one that does not
        ([1, 7, 2], (2, 3, 4)),  # after a token that the lattice lacks
        ([1, 2, 2, 5], (6,)),  # after a jump
        ([5, 6, 1], (2, 2, 3)),  # and one back
    ],
)
def test_a_draft_follows_the_prefix(run, prefix, wanted):
    lattice = sure_of([1, 1, 2, 2, 0, 2, 3, 0, 4, 5, 0, 6])
    assert drafted(run, lattice, prefix, len(wanted))[-1] == wanted


def test_with_no_escapes_it_ranks_prefixes_as_brute_force_does(each, monkeypatch):
    """A child's share is that of the frames on which it may begin, summed over every path."""
    for name in ("SKIP", "STAY", "JUMP"):
        monkeypatch.setattr(reference, name, 0.0)
    for _ in range(1 if each.interpreted else 5):
        log_prob, begun = torch.randn(1, 5, 3).log_softmax(2), Counter()
        for path in itertools.product(range(3), repeat=5):
            words = tuple(token for token, _ in itertools.groupby(path) if token)
            for count in range(1, len(words) + 1):
                begun[words[:count]] += math.exp(log_prob[0, range(5), path].sum())
        lattice = log_prob, torch.arange(3).expand(1, 5, 3), ids([5])
        assert drafted(each, lattice, [], 6) == [words for words, _ in begun.most_common(6)]


@pytest.mark.parametrize(("frames", "k", "size", "written"), [(9, 4, 5, 2), (140, 8, 20, 7)])
def test_with_a_language_model_it_follows_the_reference(fast, frames, k, size, written):
    """The larger has more frames than a block, and more tokens than a node has candidates."""
    batch, size = (1, min(size, 4)) if fast.interpreted else (9, size)
    lm = ops.NGramLM.estimate(torch.randint(1, 25, (300, 9)).tolist())
    lattice = 3 * torch.randn(batch, frames, k), torch.randint(30, (batch, frames, k))
    lengths = [torch.randint(n + 1, (batch,)).index_fill(0, ids([0]), n) for n in (frames, written)]
    args = *lattice, lengths[0], torch.randint(30, (batch, written)), lengths[1], size
    options = OPTIONS | {"lm": lm, "lm_weight": 2.0, "temperature": 2.0}
    with glat_fast.backend("reference"):
        wanted, plain = (ops.ctc_draft(*args, **options | x) for x in ({}, {"lm": None}))
    torch.testing.assert_close(fast.ctc_draft(*args, **options), wanted)
    assert not torch.equal(wanted.tokens, plain.tokens)


def test_the_language_model_adds_a_token_that_the_lattice_lacks(run):
    lm, lattice = ops.NGramLM.estimate([[1, 9, 2], [3, 4]] * 9), sure_of([1, 0, 2])
    args = *lattice, ids([[1]]), ids([1]), 3
    assert 9 in run.ctc_draft(*args, **OPTIONS, lm=lm).tokens
    assert 9 not in run.ctc_draft(*args, **OPTIONS).tokens


def test_it_compiles_with_a_new_language_model():
    lm, args = ops.NGramLM.estimate([[1, 9, 2]]), (*sure_of([1, 0, 2]), ids([[1]]), ids([1]), 3)
    compiled = torch.compile(ops.ctc_draft, fullgraph=True, backend="eager")
    assert 9 in compiled(*args, **OPTIONS, lm=lm).tokens


def test_a_token_that_the_prefix_has_ranks_lower(run):
    lattice = ids([[[4, 4], [0, 0], [4, 5]]]), ids([3])
    log_prob = torch.tensor([[[0.5, 0.5], [0.5, 0.5], [0.6, 0.4]]]).log()
    assert drafted(run, (log_prob, *lattice), [4], 2)[0] == (5,)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_a_guess_is_the_likeliest_token_that_has_followed(order):
    lm = ops.NGramLM.estimate(torch.randint(25, (60, 5)).tolist(), order)
    tables = lm.renumbered(torch.randperm(30)[:25]).tables
    words, children, suffixes = tables.links.tolist()
    for state, guess in enumerate(tables.guesses()[:-1].tolist()):
        seen = []
        while state and not seen:
            own = words[children[state] : children[state + 1]]
            known = [n for n, word in enumerate(tables.by_id.tolist()) if word and word in own]
            seen, state = {n: tables.step(state, n)[0] for n in known}, suffixes[state]
        assert seen[guess] == max(seen.values()) if seen else guess == -1


def test_the_root_and_unused_nodes(run):
    log_prob, indices = torch.zeros(3, 2, 1), ids([[[0], [0]], [[4], [0]], [[4], [4]]])
    prefix = ids([[5, 6], [-1, -1], [7, -1]])
    tree = run.ctc_draft(log_prob, indices, ids([2, 2, 0]), prefix, ids([2, 0, 1]), 1, **OPTIONS)
    assert tree.tokens.tolist() == [[6, -100], [-100, 4], [7, -100]]
    assert tree.parents.tolist() == [[-1, -1], [-1, 0], [-1, -1]]
    assert tree.positions.tolist() == [[2, 2], [0, 1], [1, 1]]
    assert tree.sizes.tolist() == [0, 1, 0]


def test_a_long_lattice_of_blanks_neither_overflows_nor_dies(each):
    frames = 300 if each.interpreted else 4096
    assert drafted(each, sure_of([1, *[0] * (frames - 2), 2], -12.0), [1], 1) == [(2,)]


@pytest.mark.parametrize(
    "bad", [{"size": 128}, {"size": -1}, {"temperature": 0}, {"lm_weight": -1}, {"blank": -1}]
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        ops.ctc_draft(*sure_of([1]), ids([[]]), ids([0]), **OPTIONS | {"size": 1} | bad)


def test_a_renumbered_language_model_scores_alike():
    lm, new_ids = ops.NGramLM.estimate([[0, 1, 2], [2, 1]]), ids([7, 3, 5, 9])
    assert lm.renumbered(new_ids).score([5, 3, 4, 7, 9]) == lm.score([2, 1, 99, 0, 3])
