"""Three kernels: the finalists of each group, each row's candidates, and the best of those.

No program reads what another of the same launch writes.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import INF, OPTIONS, dot
from glat_fast.ops.nn.screen import reference

ROWS, GROUPS, DEPTH = 64, 32, 32
_WORDS, _CLOSED = tl.constexpr(reference.GROUP_WORDS), tl.constexpr(reference.CLOSED)
_REACH, _HALVINGS = tl.constexpr(reference.REACH), tl.constexpr(reference.HALVINGS)
_LAST = tl.constexpr(2**31 - 1)


@triton.jit(do_not_specialize=["count", "vocab"])
def _finalists_kernel(
    projected_ptr, up_ptr, bias_ptr, keys_ptr, count, vocab, groups, rank,
    ROWS: tl.constexpr, GROUPS: tl.constexpr, RANK: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    group, k = tl.program_id(1) * GROUPS + tl.arange(0, GROUPS), tl.arange(0, RANK)
    # Rows and words past the end read the last one again, and their results are dropped.
    x_ptr = projected_ptr + tl.minimum(rows, count - 1)[:, None] * rank + k[None, :]
    x = tl.load(x_ptr, mask=k[None, :] < rank, other=0.0)
    best = tl.full((ROWS, GROUPS), -INF, tl.float32)
    second = tl.full((ROWS, GROUPS), -INF, tl.float32)
    for place in range(_WORDS):
        words = place * groups + group
        read = tl.minimum(words, vocab - 1)
        w = tl.load(up_ptr + read[None, :] * rank + k[:, None], mask=k[:, None] < rank, other=0.0)
        bias = tl.maximum(tl.load(bias_ptr + read).to(tl.float32), _CLOSED)
        scores = dot(x, w, tl.zeros((ROWS, GROUPS), tl.float32))
        scores += tl.where(words < vocab, bias, _CLOSED)[None, :]
        keys = (scores.to(tl.int32, bitcast=True) & -_WORDS | place).to(tl.float32, bitcast=True)
        second = tl.maximum(second, tl.minimum(keys, best))
        best = tl.maximum(best, keys)
    at = keys_ptr + rows[:, None] * 2 * groups + group[None, :]
    inside = (rows < count)[:, None] & (group < groups)[None, :]
    tl.store(at, best, mask=inside)
    tl.store(at + groups, second, mask=inside)


@triton.jit(do_not_specialize=["vocab", "count"])
def _candidates_kernel(keys_ptr, ids_ptr, found_ptr, vocab, groups, count, KEYS: tl.constexpr):
    row, i = tl.program_id(0).to(tl.int64), tl.arange(0, KEYS)
    keys = tl.load(keys_ptr + row * 2 * groups + i, mask=i < 2 * groups, other=-INF)
    least = tl.max(keys)
    for halving in tl.static_range(_HALVINGS):
        lower = least - _REACH / (2 << halving)
        least = tl.where(tl.sum((keys >= lower).to(tl.int32)) > count, least, lower)
    ids = (keys.to(tl.int32, bitcast=True) & (_WORDS - 1)) * groups
    ids += tl.where(i < groups, i, i - groups)
    chosen = (keys >= least) & (i < 2 * groups) & (ids < vocab)
    slots = tl.cumsum(chosen.to(tl.int32), 0) - 1
    tl.store(ids_ptr + row * count + slots, ids, mask=chosen & (slots < count))
    tl.store(found_ptr + row, tl.minimum(tl.max(slots) + 1, count))


@triton.jit(do_not_specialize=["count"])
def _best_candidate_kernel(
    hidden_ptr, weight_ptr, bias_ptr, ids_ptr, found_ptr, best_ptr, count, width,
    hidden_stride, weight_stride, COUNT: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row, slots = tl.program_id(0).to(tl.int64), tl.arange(0, COUNT)
    real = slots < tl.load(found_ptr + row)
    ids = tl.load(ids_ptr + row * count + slots, mask=real, other=0)
    w_ptr = weight_ptr + ids.to(tl.int64)[:, None] * weight_stride
    sums = tl.zeros((COUNT, DEPTH), tl.float32)
    for start in range(0, width, DEPTH):
        k = start + tl.arange(0, DEPTH)[None, :]
        x = tl.load(hidden_ptr + row * hidden_stride + k, mask=k < width, other=0.0)
        w = tl.load(w_ptr + k, mask=real[:, None] & (k < width), other=0.0)
        sums += x.to(tl.float32) * w.to(tl.float32)
    logits = tl.sum(sums, 1)
    if bias_ptr is not None:
        logits += tl.load(bias_ptr + ids).to(tl.float32)
    logits = tl.where(real & (logits == logits), logits, -INF)
    best = tl.min(tl.where(logits == tl.max(logits), ids, _LAST))  # a slot that is not real holds 0
    tl.store(best_ptr + row, best)


def screened_argmax(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    projected: Tensor,
    up: Tensor,
    up_bias: Tensor,
    count: int,
    best: Tensor,
) -> None:
    (rows, width), (vocab, rank) = hidden.shape, up.shape
    if rows == 0:
        return
    groups = reference.group_count(vocab)
    keys = hidden.new_empty((rows, 2 * groups), dtype=torch.float32)
    ids, found = (hidden.new_empty(x, dtype=torch.int32) for x in ((rows, count), rows))
    _finalists_kernel[(triton.cdiv(rows, ROWS), triton.cdiv(groups, GROUPS))](
        projected, up, up_bias, keys, rows, vocab, groups, rank,
        ROWS=ROWS, GROUPS=GROUPS, RANK=triton.next_power_of_2(rank),
        num_warps=4, num_stages=4, **OPTIONS,
    )  # fmt: skip
    finalists = triton.next_power_of_2(2 * groups)
    _candidates_kernel[(rows,)](
        keys, ids, found, vocab, groups, count,
        KEYS=finalists, num_warps=min(max(finalists // 512, 1), 16), **OPTIONS,
    )  # fmt: skip
    _best_candidate_kernel[(rows,)](
        hidden, weight, bias, ids, found, best, count, width, hidden.stride(0), weight.stride(0),
        COUNT=triton.next_power_of_2(count), DEPTH=DEPTH, num_warps=8, **OPTIONS,
    )  # fmt: skip
