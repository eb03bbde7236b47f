"""One program for each pair. Lane i holds row i + 1 of the table, and runs one column behind the
lane before it, so that a step fills an antidiagonal with one shift across lanes.
"""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.lattice_triton import from_left
from glat_fast.ops._common.triton import sequence_block


@triton.jit(do_not_specialize=["a_size", "b_size", "substitution"])
def _distance_kernel(
    a_ptr, b_ptr, a_lengths_ptr, b_lengths_ptr, out_ptr, a_size, b_size, substitution,
    BLOCK: tl.constexpr,
):  # fmt: skip
    row, i = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    n, m = tl.load(a_lengths_ptr + row), tl.load(b_lengths_ptr + row)
    valid = (n >= 0) & (n <= a_size) & (m >= 0) & (m <= b_size)
    n, m = tl.where(valid, n, 0).to(tl.int32), tl.where(valid, m, 0).to(tl.int32)
    a = tl.load(a_ptr + row * a_size + i, mask=i < n, other=0)
    cell, diagonal = i + 1, i
    for step in range(n + m - 1):
        column = step - i
        live = (i < n) & (column >= 0) & (column < m)
        b = tl.load(b_ptr + row * b_size + column, mask=live, other=0)
        above = from_left(cell, step + 1, BLOCK)
        best = tl.minimum(tl.minimum(above, cell) + 1, diagonal + tl.where(a == b, 0, substitution))
        cell, diagonal = tl.where(live, best, cell), above
    distance = tl.where(n > 0, tl.sum(tl.where(i == n - 1, cell, 0)), m)
    distance = tl.where(substitution == 2, tl.maximum(n, m) - (n + m - distance) // 2, distance)
    tl.store(out_ptr + row, tl.where(valid, distance, -1))


def edit_distance(
    a: Tensor, b: Tensor, a_lengths: Tensor, b_lengths: Tensor, lcs: bool, out: Tensor
) -> None:
    sizes = a.shape[1], b.shape[1]
    _distance_kernel[(len(a),)](
        a, b, a_lengths, b_lengths, out, *sizes, 2 if lcs else 1, **sequence_block(sizes[0])
    )
