"""One CRF's chain, worked through by one Triton program, a tile of steps at a time.

A position's values go through global memory, and a barrier parts it from the next.
"""

import triton
import triton.language as tl

from glat_fast.ops._common.triton import OPTIONS, dot

LAUNCH = {"TILE": 64, "DEPTH": 16, "num_warps": 8, "maxnreg": 255, **OPTIONS}
UNSPECIALISED = ["positions", "width", "vocab", "rank"]


@triton.jit
def open_chain(lengths_ptr, row, ids_ptr, targets_ptr, positions, width, vocab):
    """Whether its values are in range, and its length, or 0 if they are not."""
    length = tl.load(lengths_ptr + row)
    valid = (length >= 0) & (length <= positions)
    length = tl.where(valid, length, 0).to(tl.int32)
    for start in range(0, length * width, 1024):
        at = start + tl.arange(0, 1024)
        ids = tl.load(ids_ptr + at, mask=at < length * width, other=0)
        bad = (ids < 0) | (ids >= vocab)
        if targets_ptr is not None:
            places = tl.load(targets_ptr + row * positions + at, mask=at < length, other=0)
            bad |= (places < 0) | (places >= width)
        valid &= tl.max(bad.to(tl.int32)) == 0
    return valid, tl.where(valid, length, 0)


@triton.jit
def rows(table_ptr, ids_ptr, places, columns, width, rank):
    ids = tl.load(ids_ptr + places, mask=places < width, other=0)
    inside = (places[:, None] < width) & (columns[None, :] < rank)
    return tl.load(table_ptr + ids[:, None] * rank + columns[None, :], mask=inside, other=0.0)


@triton.jit
def steps(left_ptr, right_ptr, ids_ptr, i, j, width, rank, TILE: tl.constexpr, DEPTH: tl.constexpr):
    """From the candidates `i` before `ids_ptr`'s position to its own `j`."""
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, rank, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = rows(left_ptr, ids_ptr - width, i, k, width, rank)
        total = dot(left, tl.trans(rows(right_ptr, ids_ptr, j, k, width, rank)), total)
    return total
