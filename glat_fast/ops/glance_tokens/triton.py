"""One program counts, draws and rewrites one row."""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.launch import pointer_and_value
from glat_fast.ops._common.triton import sequence_block
from glat_fast.ops.glance_sample.triton import UNSPECIALISED, find_cut, store_mask


@triton.jit(do_not_specialize=UNSPECIALISED)
def _tokens_kernel(
    inputs_ptr, tokens_ptr, pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio,
    seed_ptr, seed, new_inputs_ptr, new_target_ptr, mask_ptr, distance_ptr, length,
    COUNT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row, t = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    key = tl.load(seed_ptr) if seed_ptr is not None else seed.to(tl.int64)
    cut, distance = find_cut(
        pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio, key, row, length, COUNT, BLOCK
    )
    tl.store(distance_ptr + row, distance)
    drawn = store_mask(target_ptr, mask_ptr, pad_id, key, cut, row, t, length)
    at, inside = row * length + t, t < length
    kept = tl.load(inputs_ptr + at, mask=inside, other=0)
    tl.store(new_inputs_ptr + at, tl.load(tokens_ptr + at, mask=drawn, other=kept), mask=inside)
    target = tl.load(target_ptr + at, mask=inside, other=0)
    tl.store(new_target_ptr + at, tl.where(drawn, pad_id, target), mask=inside)


def glance_tokens(
    inputs: Tensor,
    tokens: Tensor,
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
    _tokens_kernel[(batch,)](
        inputs, tokens, pred, target, given, pad_id,
        *pointer_and_value(ratio, float, target.device),
        *pointer_and_value(seed, int, target.device),
        *outputs, length, COUNT=count, maxnreg=128, **sequence_block(length),
    )  # fmt: skip
