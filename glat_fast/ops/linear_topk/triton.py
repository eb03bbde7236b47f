"""cuBLAS writes a chunk of logits, and one program ranks each of its rows.

A lane keeps the best of the words that fall in it. When a lane wins, only its own words are read
again, for the best of those that are left.
"""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.products import Products
from glat_fast.ops._common.triton import INF, OPTIONS

CHUNK_ELEMENTS = 1 << 26
BLOCK, DEPTH, WARPS = 1024, 128, 4
_NONE = tl.constexpr(2**31 - 1)  # the index of a lane with no word left, which loses every tie


@triton.jit
def _logits(row_ptr, bias_ptr, words, readable, vocab):
    """NaN wins, or ties with +inf."""
    x = tl.load(row_ptr + words, mask=readable, other=0.0).to(tl.float32)
    if bias_ptr is not None:
        x += tl.load(bias_ptr + words, mask=words < vocab, other=0.0).to(tl.float32)
    return tl.where(words < vocab, tl.where(x == x, x, INF), -INF)


@triton.jit
def _better(best, index, x, words, open_):
    wins = open_ & ((x > best) | (index == _NONE))
    return tl.where(wins, x, best), tl.where(wins, words, index)


@triton.jit
def _winner(best, index):
    top = tl.max(best)
    return top, tl.min(tl.where(best == top, index, _NONE))


@triton.jit(do_not_specialize=["first", "vocab", "k"])
def _topk_kernel(
    logits_ptr, bias_ptr, value_ptr, index_ptr, first, vocab, k, stride,
    BLOCK: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    local, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    logits_ptr += local * stride
    best, index = tl.full((BLOCK,), -INF, tl.float32), tl.full((BLOCK,), _NONE, tl.int32)
    totals = tl.zeros((BLOCK,), tl.float32)  # of exp(logit - the lane's best)
    # Whole rows of the buffer are read: accesses are vectors for any vocabulary.
    for start in range(0, stride, BLOCK):
        words = start + lanes
        x = _logits(logits_ptr, bias_ptr, words, words < stride, vocab)
        new_best, index = _better(best, index, x, words, words < vocab)
        shift = tl.where(new_best == -INF, 0.0, new_best)
        totals = totals * tl.exp(best - shift) + tl.exp(x - shift)
        best = new_best
    largest = tl.max(best)
    log_total = tl.log(tl.sum(totals * tl.exp(best - largest)))

    for rank in range(k):
        top, word = _winner(best, index)
        tl.store(value_ptr + (first + local) * k + rank, top - largest - log_total)
        tl.store(index_ptr + (first + local) * k + rank, word)
        lane = word % BLOCK
        rest, rest_index = tl.full((DEPTH,), -INF, tl.float32), tl.full((DEPTH,), _NONE, tl.int32)
        for start in range(lane, vocab, BLOCK * DEPTH):
            own = start + tl.arange(0, DEPTH) * BLOCK
            y = _logits(logits_ptr, bias_ptr, own, own < vocab, vocab)
            left = (own < vocab) & ((y < top) | ((y == top) & (own > word)))
            rest, rest_index = _better(rest, rest_index, y, own, left)
        top, word = _winner(rest, rest_index)
        best, index = tl.where(lanes == lane, top, best), tl.where(lanes == lane, word, index)


def row_topk(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, k: int, value: Tensor, index: Tensor
) -> None:
    count, vocab = len(hidden), len(weight)
    if count == 0:
        return
    limit = max(256, CHUNK_ELEMENTS // vocab)
    products = Products(weight, None, hidden.dtype, count, limit, padded=True)
    for part in products.parts:
        logits = products.logits(hidden[part].contiguous())  # cuBLAS faults on a vast stride
        _topk_kernel[(len(logits),)](
            logits, bias, value, index, part.start, vocab, k, products.buffer.stride(0),
            BLOCK=BLOCK, DEPTH=DEPTH, num_warps=WARPS, **OPTIONS,
        )  # fmt: skip
