"""Counts, draws and replaces in one launch.

A program copies one tile of a row's positions. It first works out the whole row's cut for itself,
which costs less than a second launch, and means that programs share nothing.
"""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.launch import pointer_and_value
from glat_fast.ops._common.triton import sequence_block
from glat_fast.ops.glance_sample.triton import UNSPECIALISED, find_cut, store_mask
from glat_fast.ops.replace_embeddings.triton import TILE, replace_rows


@triton.jit(do_not_specialize=[*UNSPECIALISED, "vocab"])
def _glance_kernel(
    hidden_ptr, weight_ptr, tokens_ptr, scale,
    pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio, seed_ptr, seed,
    out_ptr, mask_ptr, distance_ptr, length, vocab, width, hidden_stride, weight_stride,
    COUNT: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    row, tile = tl.program_id(0).to(tl.int64), tl.program_id(1)
    key = tl.load(seed_ptr) if seed_ptr is not None else seed.to(tl.int64)
    cut, distance = find_cut(
        pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio, key, row, length, COUNT, BLOCK
    )
    tl.store(distance_ptr + row, distance, mask=tile == 0)
    t = tile * ROWS + tl.arange(0, ROWS)
    drawn = store_mask(target_ptr, mask_ptr, pad_id, key, cut, row, t, length)
    replace_rows(
        hidden_ptr, weight_ptr, tokens_ptr, out_ptr, row * length + t, t < length, drawn, scale,
        vocab, width, hidden_stride, weight_stride, COLUMNS,
    )  # fmt: skip


def glance(
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    scale: float,
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
    *outputs: Tensor,
) -> None:
    batch, length = target.shape
    block = sequence_block(length)
    _glance_kernel[(batch, max(1, triton.cdiv(length, TILE["ROWS"])))](
        hidden, weight, tokens, scale, pred, target, given, pad_id,
        *pointer_and_value(ratio, float, target.device),
        *pointer_and_value(seed, int, target.device),
        *outputs, length, *weight.shape, hidden.stride(0), weight.stride(0),
        COUNT=count, BLOCK=block["BLOCK"], num_warps=max(4, block["num_warps"]), **TILE,
    )  # fmt: skip
