import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.triton import OPTIONS, dropout
from glat_fast.ops.nn.feed_forward.activations import NAMES

TILE = {"ROWS": _C.SUM_BLOCK, "COLUMNS": 128, "num_warps": 8, **OPTIONS}


@triton.jit
def _place(count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return rows, columns, rows * width + columns, (rows < count) & (columns < width)


@triton.jit
def _biased(ptr, bias_ptr, at, inside, columns, width):
    x = tl.load(ptr + at, mask=inside, other=0.0).to(tl.float32)
    return x + tl.load(bias_ptr + columns, mask=columns < width, other=0.0).to(tl.float32)


@triton.jit
def _store_sums(sums_ptr, grad, columns, mask, stride):
    if sums_ptr is not None:
        at = tl.program_id(0).to(tl.int64) * stride + columns
        tl.store(sums_ptr + at, tl.sum(grad, 0)[None, :], mask=mask)


@triton.jit(do_not_specialize=["count"])
def _rectify_kernel(
    inner_ptr, bias_ptr, rate, seed_ptr, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    rows, columns, at, inside = _place(count, width, ROWS, COLUMNS)
    x = _biased(inner_ptr, bias_ptr, at, inside, columns, width)
    x = dropout(tl.where(x < 0, 0.0, x), rate, seed_ptr, rows, columns)
    tl.store(inner_ptr + at, x, mask=inside)


@triton.jit(do_not_specialize=["count"])
def _rectify_backward_kernel(
    grad_ptr, inner_ptr, rate, sums_ptr, count, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """An output is positive only if it passed both the ReLU and dropout."""
    _, columns, at, inside = _place(count, width, ROWS, COLUMNS)
    passed = tl.load(inner_ptr + at, mask=inside, other=0.0).to(tl.float32) > 0
    grad = tl.load(grad_ptr + at, mask=inside, other=0.0).to(tl.float32)
    grad = tl.where(passed, grad * (1 / (1 - rate)), 0.0)
    tl.store(grad_ptr + at, grad, mask=inside)
    _store_sums(sums_ptr, grad, columns, columns < width, width)


@triton.jit
def _activation(x, NAME: tl.constexpr):
    """The value and the derivative."""
    if NAME == "relu":
        value, slope = tl.where(x < 0, 0.0, x), tl.where(x > 0, 1.0, 0.0)
    elif NAME == "gelu":
        share = 0.5 + 0.5 * tl.erf(x * 0.70710678)
        value, slope = x * share, share + x * 0.39894228 * tl.exp(-0.5 * x * x)
    else:
        z, dz = x, 1.0
        if NAME == "gelu-tanh":  # (1 + tanh(u)) / 2 is sigmoid(2 u), and 1.596 is sqrt(8 / pi)
            z, dz = 1.59576912 * x * (1 + 0.044715 * x * x), 1.59576912 * (1 + 0.134145 * x * x)
        e = tl.exp(-tl.abs(z))
        larger = 1 / (1 + e)
        share = tl.where(z < 0, e * larger, larger)
        value, slope = x * share, share + e * larger * larger * x * dz
    return value, slope


@triton.jit(do_not_specialize=["count"])
def _activate_kernel(
    product_ptr, bias_ptr, rate, seed_ptr, inner_ptr, count, width,
    NAME: tl.constexpr, GATED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows, columns, at, inside = _place(count, width, ROWS, COLUMNS)
    wide = rows * (2 * width if GATED else width) + columns
    x, _ = _activation(_biased(product_ptr, bias_ptr, wide, inside, columns, width), NAME)
    if GATED:
        x *= _biased(product_ptr + width, bias_ptr + width, wide, inside, columns, width)
    tl.store(inner_ptr + at, dropout(x, rate, seed_ptr, rows, columns), mask=inside)


@triton.jit(do_not_specialize=["count"])
def _activate_backward_kernel(
    product_ptr, bias_ptr, rate, seed_ptr, grad_ptr, sums_ptr, count, width,
    NAME: tl.constexpr, GATED: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row of the product's gradient starts as that of the activation's output."""
    rows, columns, _, inside = _place(count, width, ROWS, COLUMNS)
    stride = 2 * width if GATED else width
    at = rows * stride + columns
    value, slope = _activation(_biased(product_ptr, bias_ptr, at, inside, columns, width), NAME)
    grad = tl.load(grad_ptr + at, mask=inside, other=0.0).to(tl.float32)
    grad = dropout(grad, rate, seed_ptr, rows, columns)
    if GATED:
        for_gate = grad * value
        tl.store(grad_ptr + width + at, for_gate, mask=inside)
        _store_sums(sums_ptr, for_gate, width + columns, columns < width, stride)
        grad *= _biased(product_ptr + width, bias_ptr + width, at, inside, columns, width)
    grad *= slope
    tl.store(grad_ptr + at, grad, mask=inside)
    _store_sums(sums_ptr, grad, columns, columns < width, stride)


def _grid(inner: Tensor) -> tuple[int, int]:
    return triton.cdiv(inner.shape[0], TILE["ROWS"]), triton.cdiv(inner.shape[1], TILE["COLUMNS"])


def expand(
    x: Tensor, up: Tensor, bias: Tensor, rate: float, seed: Tensor | None, inner: Tensor
) -> None:
    torch.mm(x, up.T, out=inner)
    _rectify_kernel[_grid(inner)](inner, bias, rate, seed, *inner.shape, **TILE)


def expand_backward(
    grad: Tensor,
    down: Tensor,
    inner: Tensor,
    rate: float,
    summed: bool,
    grad_inner: Tensor,
    sums: Tensor,
) -> None:
    torch.mm(grad, down, out=grad_inner)
    _rectify_backward_kernel[_grid(inner)](
        grad_inner, inner, rate, sums if summed else None, *inner.shape, **TILE
    )


def activate(
    product: Tensor,
    bias: Tensor,
    activation: int,
    gated: bool,
    rate: float,
    seed: Tensor | None,
    inner: Tensor,
) -> None:
    _activate_kernel[_grid(inner)](
        product, bias, rate, seed, inner, *inner.shape, NAMES[activation], gated, **TILE
    )


def activate_backward(
    grad: Tensor,
    down: Tensor,
    product: Tensor,
    bias: Tensor,
    activation: int,
    gated: bool,
    rate: float,
    seed: Tensor | None,
    summed: bool,
    grad_product: Tensor,
    sums: Tensor,
) -> None:
    grad_inner = torch.mm(grad, down, out=grad_product[:, : down.shape[1]])
    _activate_backward_kernel[_grid(grad_inner)](
        product, bias, rate, seed, grad_product, sums if summed else None, *grad_inner.shape,
        NAMES[activation], gated, **TILE,
    )  # fmt: skip
