"""A matrix product whose tiles are reduced in registers: the logits are never written.

The vocabulary is split among programs so that a small batch still fills the GPU, and a second
kernel picks among their winners.
"""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import INF, OPTIONS, dot

PROGRAMS, MAX_SPLITS, PICK_ROWS = 528, 128, 8  # an H100 has 132 multiprocessors
_LAST = tl.constexpr(2**31 - 1)


@cache
def _is_hopper(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


def _tile(rows: int, dtype: torch.dtype, normalise: bool, hopper: bool) -> dict[str, int]:
    """Each but Hopper's fits the 99 KiB of shared memory on a consumer card."""
    if dtype == torch.float32:
        return {
            "ROWS": 64,
            "WORDS": 64,
            "DEPTH": 16,
            "num_warps": 4,
            "num_stages": 2,
            "maxnreg": 255,
        }
    if rows <= 256 or normalise:  # on sm_100 the larger tile leaves no registers for the sums
        return {"ROWS": 64, "WORDS": 128, "DEPTH": 64, "num_warps": 4, "num_stages": 3}
    words = 256 if hopper and rows > 1024 else 128
    return {"ROWS": 128, "WORDS": words, "DEPTH": 64, "num_warps": 8, "num_stages": 3}


@triton.jit(do_not_specialize=["count", "vocab", "share"])
def _partial_max_kernel(
    hidden_ptr, weight_ptr, bias_ptr, best_ptr, index_ptr, total_ptr, count, vocab, share, width,
    hidden_stride, weight_stride, ROWS: tl.constexpr, WORDS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    first, depth = tl.program_id(1) * share, tl.arange(0, DEPTH)
    best, total = tl.full((ROWS,), -INF, tl.float32), tl.zeros((ROWS,), tl.float32)
    index = tl.zeros((ROWS,), tl.int32) + first
    # Rows and words past the end read the last one again, and their results are dropped.
    x_ptr = hidden_ptr + tl.minimum(rows, count - 1)[:, None] * hidden_stride + depth[None, :]
    for start in range(first, tl.minimum(first + share, vocab), WORDS):
        words = start + tl.arange(0, WORDS)
        read = tl.minimum(words, vocab - 1).to(tl.int64)
        w_ptr = weight_ptr + read[None, :] * weight_stride + depth[:, None]
        logits = tl.zeros((ROWS, WORDS), tl.float32)
        for k in range(0, width, DEPTH):
            x = tl.load(x_ptr + k, mask=k + depth[None, :] < width, other=0.0)
            w = tl.load(w_ptr + k, mask=k + depth[:, None] < width, other=0.0)
            logits = dot(x, w, logits)
        if bias_ptr is not None:
            logits += tl.load(bias_ptr + read).to(tl.float32)[None, :]
        logits = tl.where(logits == logits, logits, INF)  # NaN wins, or ties with +inf
        logits = tl.where(words[None, :] < vocab, logits, -INF)
        top = tl.maximum(tl.max(logits, 1), best)
        where = tl.min(tl.where(logits == top[:, None], words[None, :], _LAST), 1)
        index = tl.where(top > best, where, index)
        if total_ptr is not None:
            shift = tl.where(top == -INF, 0.0, top)
            total = total * tl.exp(best - shift) + tl.sum(tl.exp(logits - shift[:, None]), 1)
        best = top
    at = rows * tl.num_programs(1) + tl.program_id(1)
    tl.store(best_ptr + at, best, mask=rows < count)
    tl.store(index_ptr + at, index, mask=rows < count)
    if total_ptr is not None:
        tl.store(total_ptr + at, total, mask=rows < count)


@triton.jit(do_not_specialize=["count", "splits"])
def _pick_kernel(
    best_ptr, index_ptr, total_ptr, value_ptr, out_ptr, count, splits,
    ROWS: tl.constexpr, SPLITS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    at = rows[:, None] * splits + tl.arange(0, SPLITS)[None, :]
    inside = (rows < count)[:, None] & (tl.arange(0, SPLITS) < splits)[None, :]
    best = tl.load(best_ptr + at, mask=inside, other=-INF)
    index = tl.load(index_ptr + at, mask=inside, other=_LAST)
    top = tl.max(best, 1)
    winner = tl.min(tl.where(best == top[:, None], index, _LAST), 1)
    if total_ptr is not None:
        total = tl.load(total_ptr + at, mask=inside, other=0.0)
        top = -tl.log(tl.sum(total * tl.exp(best - top[:, None]), 1))
    tl.store(value_ptr + rows, top, mask=rows < count)
    tl.store(out_ptr + rows, winner, mask=rows < count)


def row_max(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, normalise: bool, value: Tensor, out: Tensor
) -> None:
    (count, width), vocab = hidden.shape, len(weight)
    if count == 0:
        return
    tile = _tile(count, hidden.dtype, normalise, _is_hopper(hidden.device))
    blocks, tiles = triton.cdiv(count, tile["ROWS"]), triton.cdiv(vocab, tile["WORDS"])
    share = triton.cdiv(tiles, min(triton.cdiv(PROGRAMS, blocks), MAX_SPLITS)) * tile["WORDS"]
    splits = triton.cdiv(vocab, share)
    best = value.new_empty((count, splits))
    partials = (
        best,
        torch.empty_like(best, dtype=torch.int32),
        torch.empty_like(best) if normalise else None,
    )
    _partial_max_kernel[(blocks, splits)](
        hidden, weight, bias, *partials, count, vocab, share, width,
        hidden.stride(0), weight.stride(0), **tile, **OPTIONS,
    )  # fmt: skip
    _pick_kernel[(triton.cdiv(count, PICK_ROWS),)](
        *partials, value, out, count, splits, ROWS=PICK_ROWS, SPLITS=MAX_SPLITS, **OPTIONS
    )
