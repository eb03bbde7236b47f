import triton
import triton.language as tl
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.triton import OPTIONS, dropout


def _tile(width: int) -> dict[str, int]:
    """Whole rows, 2,048 elements at a time or more."""
    block = triton.next_power_of_2(width)
    rows = min(max(1, 2048 // block), _C.SUM_BLOCK)
    return {"ROWS": rows, "BLOCK": block, "num_warps": 8 if block <= 2048 else 16, **OPTIONS}


@triton.jit
def _normalise(x, inside, width, epsilon, CENTRED: tl.constexpr):
    if CENTRED:
        x -= tl.sum(x, 1)[:, None] / width
    x = tl.where(inside, x, 0.0)
    inverse = tl.rsqrt(tl.sum(x * x, 1)[:, None] / width + epsilon)
    return x * inverse, inverse


@triton.jit
def _vector(ptr, columns, width):
    return tl.load(ptr + columns, mask=columns < width, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["count"])
def _add_norm_kernel(
    branch_ptr, stream_ptr, bias_ptr, gain_ptr, shift_ptr, CENTRED: tl.constexpr, epsilon,
    rate, seed_ptr, total_ptr, normed_ptr, count, width, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    at, inside = rows * width + columns, (rows < count) & (columns < width)
    branch = tl.load(branch_ptr + at, mask=inside, other=0.0).to(tl.float32)
    total = dropout(branch + _vector(bias_ptr, columns, width), rate, seed_ptr, rows, columns)
    if stream_ptr is not None:
        total += tl.load(stream_ptr + at, mask=inside, other=0.0)
    unit, _ = _normalise(total, inside, width, epsilon, CENTRED)
    normed = unit * _vector(gain_ptr, columns, width) + _vector(shift_ptr, columns, width)
    tl.store(total_ptr + at, total, mask=inside)
    tl.store(normed_ptr + at, normed, mask=inside)


@triton.jit(do_not_specialize=["count"])
def _add_norm_backward_kernel(
    grad_total_ptr, grad_normed_ptr, total_ptr, gain_ptr, CENTRED: tl.constexpr, epsilon,
    rate, seed_ptr, stream_ptr, branch_ptr, sums_ptr, count, width,
    SUM_ROWS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    block, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)[None, :]
    gain = _vector(gain_ptr, columns, width)
    for_bias, for_gain = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    for_shift = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, SUM_ROWS, ROWS):
        rows = block * SUM_ROWS + start + tl.arange(0, ROWS)[:, None]
        at, inside = rows * width + columns, (rows < count) & (columns < width)
        total = tl.load(total_ptr + at, mask=inside, other=0.0)
        unit, inverse = _normalise(total, inside, width, epsilon, CENTRED)
        upstream = tl.load(grad_normed_ptr + at, mask=inside, other=0.0).to(tl.float32)
        # The norm's gradient is (g - mean(g) - unit mean(g unit)) / deviation. Without centring,
        # mean(g) drops out.
        g = upstream * gain
        if CENTRED:
            along = tl.sum(g, 1)[:, None] + unit * tl.sum(g * unit, 1)[:, None]
        else:
            along = unit * tl.sum(g * unit, 1)[:, None]
        grad = (g - along / width) * inverse
        grad += tl.load(grad_total_ptr + at, mask=inside, other=0.0)
        branch = dropout(grad, rate, seed_ptr, rows, columns)
        tl.store(stream_ptr + at, grad, mask=inside)
        tl.store(branch_ptr + at, branch, mask=inside)
        for_bias += branch
        for_gain += upstream * unit
        for_shift += upstream
    sums_ptr += block * 3 * width
    tl.store(sums_ptr + columns, tl.sum(for_bias, 0)[None, :], mask=columns < width)
    tl.store(sums_ptr + width + columns, tl.sum(for_gain, 0)[None, :], mask=columns < width)
    tl.store(sums_ptr + 2 * width + columns, tl.sum(for_shift, 0)[None, :], mask=columns < width)


def add_norm(branch: Tensor, *rest: Tensor | float | None) -> None:
    count, width = branch.shape
    tile = _tile(width)
    _add_norm_kernel[(triton.cdiv(count, tile["ROWS"]),)](branch, *rest, count, width, **tile)


def add_norm_backward(grad_total: Tensor, *rest: Tensor | float | None) -> None:
    count, width = grad_total.shape
    _add_norm_backward_kernel[(triton.cdiv(count, _C.SUM_BLOCK),)](
        grad_total, *rest, count, width, SUM_ROWS=_C.SUM_BLOCK, **_tile(width)
    )
