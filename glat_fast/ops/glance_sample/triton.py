"""One program draws one row, with its keys in registers."""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.launch import pointer_and_value
from glat_fast.ops._common.triton import keys, sequence_block

UNSPECIALISED = ["pad_id", "seed", "length"]


@triton.jit
def find_cut(
    pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio, seed, row, length,
    COUNT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The cut below which a real position's key is drawn, and the distance (-1 for a bad value)."""
    t = tl.arange(0, BLOCK)
    target = tl.load(target_ptr + row * length + t, mask=t < length, other=0)
    real = (t < length) & (target != pad_id)
    size = tl.sum(real.to(tl.int32))
    if given_ptr is not None:
        distance = tl.load(given_ptr + row)
    else:
        pred = tl.load(pred_ptr + row * length + t, mask=t < length, other=0)
        distance = tl.sum((real & (pred != target)).to(tl.int32)).to(tl.int64)
    share = tl.load(ratio_ptr + row) if ratio_ptr is not None else tl.cast(ratio, tl.float32)
    valid = (distance >= 0) & (share >= 0) & (share <= 3e38)
    wanted = tl.where(valid, tl.minimum(share * distance.to(tl.float32), size.to(tl.float32)), 0.0)

    if COUNT == 2:  # bernoulli
        cut = (wanted * 4294967296.0).to(tl.int64) // tl.maximum(size, 1)
    else:
        count = ((2 * wanted).to(tl.int32) + 1) // 2 if COUNT == 1 else wanted.to(tl.int32)
        # Keys are distinct, so a cut with exactly `count` below it is found bit by bit.
        key = keys(seed, row, t).to(tl.int64)
        cut, bit = tl.zeros((), tl.int64), tl.full((), 1 << 32, tl.int64)
        below = tl.zeros((), tl.int32)
        while (below != count) & (bit != 0):
            below = tl.sum((real & (key < (cut | bit))).to(tl.int32))
            cut = tl.where(below <= count, cut | bit, cut)
            bit = bit >> 1
    return cut, tl.where(valid, distance, -1)


@triton.jit
def store_mask(target_ptr, mask_ptr, pad_id, seed, cut, row, t, length):
    at = row * length + t
    real = (t < length) & (tl.load(target_ptr + at, mask=t < length, other=0) != pad_id)
    drawn = real & (keys(seed, row, t).to(tl.int64) < cut)
    tl.store(mask_ptr + at, drawn, mask=t < length)
    return drawn


@triton.jit(do_not_specialize=UNSPECIALISED)
def _sample_kernel(
    pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio, seed_ptr, seed,
    mask_ptr, distance_ptr, length, COUNT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    key = tl.load(seed_ptr) if seed_ptr is not None else seed.to(tl.int64)
    cut, distance = find_cut(
        pred_ptr, target_ptr, given_ptr, pad_id, ratio_ptr, ratio, key, row, length, COUNT, BLOCK
    )
    store_mask(target_ptr, mask_ptr, pad_id, key, cut, row, tl.arange(0, BLOCK), length)
    tl.store(distance_ptr + row, distance)


def glance_sample(
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
    mask: Tensor,
    distance: Tensor,
) -> None:
    batch, length = target.shape
    _sample_kernel[(batch,)](
        pred, target, given, pad_id,
        *pointer_and_value(ratio, float, target.device),
        *pointer_and_value(seed, int, target.device),
        mask, distance, length, COUNT=count, **sequence_block(length),
    )  # fmt: skip
