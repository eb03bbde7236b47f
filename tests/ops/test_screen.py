import pytest
import torch
import torch.nn.functional as F
from harness import FLOATS, assert_near

import glat_fast
from glat_fast.ops.nn import int8 as _int8
from glat_fast.ops.nn.int8.packing import pack_screen, pack_words
from glat_fast.ops.nn.int8.reference import scores
from glat_fast.ops.nn.launch_graph import LaunchGraph
from glat_fast.ops.nn.screen import Factors, reference, screened_argmax

# Rows, width, words, rank and candidates.
SHAPES = [(1, 2, 1, 16, 4), (5, 30, 17, 16, 3), (67, 123, 1507, 48, 20), (7, 64, 4100, 112, 200)]


def unrelated(width, vocab, rank):
    """Such a screen knows nothing of the words, so any of its candidates may win."""
    up = torch.randn(vocab, rank) / rank**0.5
    return Factors(torch.randn(rank, width) / width**0.5, torch.randn(rank), up, torch.randn(vocab))


@pytest.mark.parametrize(("vocab", "count", "spread"), [(700, 10, 2), (3000, 50, 2), (900, 99, 30)])
def test_candidates_are_the_best_finalists(vocab, count, spread):
    rows, groups = spread * torch.randn(20, vocab), reference.group_count(vocab)
    for row, mask in zip(rows.tolist(), reference.candidates(rows, count), strict=True):
        members = (sorted(range(g, vocab, groups), key=row.__getitem__) for g in range(groups))
        finalists = sorted((i for group in members for i in group[-2:]), key=lambda i: -row[i])
        found = int(mask.sum())
        assert 0 < found <= count and set(finalists[:found]) == set(mask.nonzero()[:, 0].tolist())
        floor = max(row[finalists[0]] - 16, *(row[i] for i in finalists[count : count + 1]), -1e9)
        assert row[finalists[found]] < floor + 0.02


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("rows", "width", "vocab", "rank", "count"), SHAPES)
def test_in_floating_point(each, dtype, rows, width, vocab, rank, count):
    """The values are small multiples of 1/4, so that every sum is exact in every type."""
    if each.interpreted and dtype != torch.bfloat16 and rows != 5:
        pytest.skip("slow, and the interpreter computes in fp32 anyway")

    def quarters(*shape):
        return (torch.randint(-2, 3, shape) / 4).to(dtype)

    rows = min(rows, 9) if each.interpreted else rows
    hidden, weight, bias = quarters(rows, width), quarters(vocab, width), quarters(vocab)
    screen = Factors(quarters(rank, width), quarters(rank), quarters(vocab, rank), quarters(vocab))
    screen.bias[1::7], bias[2::5] = -torch.inf, -8
    ranked = F.linear(F.linear(hidden, *screen[:2]).float(), *(x.float() for x in screen[2:]))
    for own in (bias, None):
        logits = hidden.double() @ weight.double().T + (0 if own is None else own)
        got = each.call(screened_argmax, hidden, weight, own, screen, count)
        assert torch.equal(got, reference.best_candidate(logits, ranked, count))


def test_a_row_that_is_not_finite_gets_some_word(each):
    hidden, screen = torch.randn(3, 16), unrelated(16, 40, 16)
    hidden[0, 3], hidden[1, 5] = torch.nan, torch.inf
    got = each.call(screened_argmax, hidden, torch.randn(40, 16), None, screen, 4)
    assert ((got >= 0) & (got < 40)).all()
    assert len(each.call(screened_argmax, hidden[:0], torch.randn(40, 16), None, screen)) == 0


@pytest.mark.parametrize(("rows", "width", "vocab", "rank", "count"), SHAPES)
def test_int8_picks_the_best_candidate(int8, rows, width, vocab, rank, count):
    hidden, bias, gain = torch.randn(rows, width), torch.randn(vocab), torch.rand(width) + 0.5
    words = pack_words(torch.randn(vocab, width), bias, gain if rows > 5 else None)
    factors = unrelated(width, vocab, rank)
    factors.bias[1::7] = -torch.inf
    screen = pack_screen(factors, words)
    log_probs, got = _int8.screened(hidden, words, screen, True, count)
    assert_near(log_probs, scores(hidden, words).log_softmax(1).gather(1, got[:, None])[:, 0])
    assert torch.equal(_int8.screened(hidden, words, screen, False, count)[1], got)
    with glat_fast.backend("reference"):  # a sum's last bit may move a word over the threshold
        assert (_int8.screened(hidden, words, screen, False, count)[1] != got).sum() <= rows // 50

    ranked = F.linear(F.linear(hidden, *factors[:2]), *factors[2:])
    last = ranked.where(reference.candidates(ranked, count), torch.inf).amin(1)
    assert (ranked.gather(1, got[:, None])[:, 0] > last - 0.3).all()


def test_int8_equals_the_full_product_where_the_rank_is_low(int8):
    hidden, screen = torch.randn(50, 80), unrelated(80, 3000, 32)
    words = pack_words(screen.up @ screen.down, screen.up @ screen.shift + screen.bias)
    got = _int8.screened(hidden, words, pack_screen(screen, words), False, 8)[1]
    assert torch.equal(got, _int8.argmax(hidden, words))


def test_int8_rows_depend_on_nothing_else(int8):
    """Nor on the threads, a recording, or a neighbour that is not finite."""
    hidden, words = torch.randn(130, 70), pack_words(torch.randn(2500, 70))
    screen = pack_screen(unrelated(70, 2500, 32), words)

    def best(rows):
        return _int8.screened(rows, words, screen, False, 20)[1]

    alone = torch.cat([best(row) for row in hidden[::3].contiguous().split(1)])
    threads, fixed = torch.get_num_threads(), torch.zeros_like(hidden)
    hidden[1, 3], hidden[2, 5], hidden[4] = torch.nan, torch.inf, 0
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal((got := best(hidden))[::3], alone)
            assert ((got >= 0) & (got < 2500)).all()
    finally:
        torch.set_num_threads(threads)
    if int8.name == "native":
        recording = LaunchGraph(lambda: best(fixed))
        fixed.copy_(hidden)
        assert torch.equal(recording.replay()[::3], alone)
