"""Each program makes the tiles of scores that it needs again, from the queries and keys."""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import INF, OPTIONS, dot, nan

LAUNCH = {"TILE": 32, "DEPTH": 16, "num_warps": 8, "maxnreg": 255, **OPTIONS}
UNSPECIALISED = ["vertices", "heads", "depth", "reach"]


@triton.jit
def _size(lengths_ptr, row, vertices):
    size = tl.load(lengths_ptr + row)
    valid = (size >= 0) & (size <= vertices)
    return valid, tl.where(valid, size, 0).to(tl.int32)


@triton.jit
def _rows(table_ptr, first, i, k, size, heads, depth):
    """`first` is the place of vertex 0's head among all the heads."""
    at = (first + i[:, None] * heads) * depth + k[None, :]
    return tl.load(table_ptr + at, mask=(i[:, None] < size) & (k[None, :] < depth), other=0.0)


@triton.jit
def _scores(
    queries_ptr, keys_ptr, bias_ptr, first, i, j, size, heads, depth, reach, scale,
    TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, depth, DEPTH):
        k = start + tl.arange(0, DEPTH)
        keys = _rows(keys_ptr, first, j, k, size, heads, depth)
        total = dot(_rows(queries_ptr, first, i, k, size, heads, depth), tl.trans(keys), total)
    step = j[None, :] - i[:, None] - 1
    open_ = (step >= 0) & (j[None, :] < size)
    column = tl.minimum(step, reach - 1)
    bias = tl.load(bias_ptr + first % heads * reach + column, open_ & (column >= 0), other=0.0)
    return tl.where(open_, total * scale + bias, -INF)


@triton.jit(do_not_specialize=UNSPECIALISED)
def _total_kernel(
    queries_ptr, keys_ptr, bias_ptr, lengths_ptr, totals_ptr, vertices, heads, depth, reach, scale,
    TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row, band = tl.program_id(0).to(tl.int64) // heads, tl.program_id(1) * TILE
    first, i = row * vertices * heads + tl.program_id(0) % heads, band + tl.arange(0, TILE)
    _, size = _size(lengths_ptr, row, vertices)
    top, total = tl.full((TILE,), -3e38, tl.float32), tl.zeros((TILE,), tl.float32)
    for start in range(band, size, TILE):
        j = start + tl.arange(0, TILE)
        scores = _scores(
            queries_ptr, keys_ptr, bias_ptr, first, i, j, size, heads, depth, reach, scale,
            TILE, DEPTH,
        )  # fmt: skip
        new_top = tl.maximum(top, tl.max(scores, 1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(scores - new_top[:, None]), 1)
        top = new_top
    totals = tl.where((i < size - 1) & (total != 0), top + tl.log(total), 0.0)
    tl.store(totals_ptr + first + i * heads, totals, mask=i < vertices)


@triton.jit(do_not_specialize=UNSPECIALISED)
def _mixing_kernel(
    queries_ptr, keys_ptr, bias_ptr, lengths_ptr, totals_ptr, gates_ptr, links_ptr,
    vertices, heads, depth, reach, scale, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    i, j = (
        tl.program_id(1) * TILE + tl.arange(0, TILE),
        tl.program_id(2) * TILE + tl.arange(0, TILE),
    )
    valid, size = _size(lengths_ptr, row, vertices)
    mixed = tl.zeros((TILE, TILE), tl.float32)
    for head in range(tl.where(tl.program_id(2) >= tl.program_id(1), heads, 0)):
        first = row * vertices * heads + head
        scores = _scores(
            queries_ptr, keys_ptr, bias_ptr, first, i, j, size, heads, depth, reach, scale,
            TILE, DEPTH,
        )  # fmt: skip
        totals = tl.load(totals_ptr + first + i * heads, mask=i < size, other=0.0)
        gates = tl.load(gates_ptr + first + i * heads, mask=i < size - 1, other=0.0)
        mixed += tl.exp(scores - totals[:, None]) * gates[:, None]
    step = j[None, :] - i[:, None] - 1
    at = (row * vertices + i[:, None]) * (vertices - 1) + step
    tl.store(
        links_ptr + at, tl.where(valid, mixed, nan()), mask=(step >= 0) & (j[None, :] < vertices)
    )


@triton.jit
def _chances(scores, totals_ptr, grad_ptr, row, first, i, j, size, vertices, heads):
    """A head's probabilities, and the gradient by the mixed ones."""
    step = j[None, :] - i[:, None] - 1
    at = (row * vertices + i[:, None]) * (vertices - 1) + step
    grad = tl.load(grad_ptr + at, mask=(step >= 0) & (j[None, :] < size), other=0.0)
    totals = tl.load(totals_ptr + first + i * heads, mask=i < size, other=0.0)
    return tl.exp(scores - totals[:, None]), grad


@triton.jit(do_not_specialize=UNSPECIALISED)
def _gate_gradient_kernel(
    queries_ptr, keys_ptr, bias_ptr, lengths_ptr, totals_ptr, grad_ptr, by_gates_ptr,
    vertices, heads, depth, reach, scale, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row, band = tl.program_id(0).to(tl.int64) // heads, tl.program_id(1) * TILE
    first, i = row * vertices * heads + tl.program_id(0) % heads, band + tl.arange(0, TILE)
    _, size = _size(lengths_ptr, row, vertices)
    mean = tl.zeros((TILE,), tl.float32)
    for start in range(band, size, TILE):
        j = start + tl.arange(0, TILE)
        scores = _scores(
            queries_ptr, keys_ptr, bias_ptr, first, i, j, size, heads, depth, reach, scale,
            TILE, DEPTH,
        )  # fmt: skip
        chances, grad = _chances(
            scores, totals_ptr, grad_ptr, row, first, i, j, size, vertices, heads
        )
        mean += tl.sum(chances * grad, 1)
    tl.store(by_gates_ptr + first + i * heads, mean, mask=i < size)


@triton.jit(do_not_specialize=UNSPECIALISED)
def _head_gradient_kernel(
    queries_ptr, keys_ptr, bias_ptr, lengths_ptr, totals_ptr, grad_ptr, by_gates_ptr, gates_ptr,
    out_ptr, by_steps_ptr, vertices, heads, depth, reach, scale,
    KEYS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """A tile of the gradient by the queries, whose first also writes the steps'; or by the keys."""
    row, band = tl.program_id(0).to(tl.int64) // heads, tl.program_id(1) * TILE
    first, own = row * vertices * heads + tl.program_id(0) % heads, band + tl.arange(0, TILE)
    _, size = _size(lengths_ptr, row, vertices)
    k, total = tl.program_id(2) * DEPTH + tl.arange(0, DEPTH), tl.zeros((TILE, DEPTH), tl.float32)
    own_biases = tl.where(tl.program_id(2) == 0, reach - 1, 0)
    for start in range(0 if KEYS else band, tl.minimum(size, band + 1) if KEYS else size, TILE):
        other = start + tl.arange(0, TILE)
        i, j = other if KEYS else own, own if KEYS else other
        scores = _scores(
            queries_ptr, keys_ptr, bias_ptr, first, i, j, size, heads, depth, reach, scale,
            TILE, DEPTH,
        )  # fmt: skip
        chances, grad = _chances(
            scores, totals_ptr, grad_ptr, row, first, i, j, size, vertices, heads
        )
        mean = tl.load(by_gates_ptr + first + i * heads, mask=i < size, other=0.0)
        gates = tl.load(gates_ptr + first + i * heads, mask=i < size - 1, other=0.0)
        by_scores = chances * (grad - mean[:, None]) * gates[:, None]
        if KEYS:
            total = dot(
                tl.trans(by_scores), _rows(queries_ptr, first, i, k, size, heads, depth), total
            )
        else:
            total = dot(by_scores, _rows(keys_ptr, first, j, k, size, heads, depth), total)
            step = j[None, :] - i[:, None] - 1
            near = (step >= 0) & (step < own_biases) & (j[None, :] < size)
            tl.store(
                by_steps_ptr + (first + i[:, None] * heads) * reach + step, by_scores, mask=near
            )
    at = (first + own[:, None] * heads) * depth + k[None, :]
    tl.store(out_ptr + at, total * scale, mask=(own[:, None] < size) & (k[None, :] < depth))


def _sizes(queries: Tensor, gates: Tensor, bias: Tensor) -> tuple[tuple[int, int], tuple[int, ...]]:
    batch, vertices, heads = gates.shape
    grid = batch * heads, triton.cdiv(vertices, LAUNCH["TILE"])
    return grid, (vertices, heads, queries.shape[2] // max(1, heads), bias.shape[1])


def mixed_heads(
    queries: Tensor, keys: Tensor, gates: Tensor, bias: Tensor, lengths: Tensor, scale: float,
    links: Tensor, totals: Tensor,
) -> None:  # fmt: skip
    (grid, sizes), inputs = _sizes(queries, gates, bias), (queries, keys, bias, lengths, totals)
    _total_kernel[grid](*inputs, *sizes, scale, **LAUNCH)
    _mixing_kernel[(len(gates), grid[1], grid[1])](
        *inputs, gates, links.zero_(), *sizes, scale, **LAUNCH
    )


def heads_backward(
    queries: Tensor, keys: Tensor, gates: Tensor, bias: Tensor, lengths: Tensor, scale: float,
    totals: Tensor, grad: Tensor, by_queries: Tensor, by_keys: Tensor, by_gates: Tensor,
    by_steps: Tensor,
) -> None:  # fmt: skip
    grid, sizes = _sizes(queries, gates, bias)
    inputs = queries, keys, bias, lengths, totals, grad, by_gates
    _gate_gradient_kernel[grid](*inputs, *sizes, scale, **LAUNCH)
    parts = max(1, triton.cdiv(sizes[2], LAUNCH["DEPTH"]))
    for is_keys, out in ((False, by_queries), (True, by_keys)):
        _head_gradient_kernel[(*grid, parts)](
            *inputs, gates, out, by_steps, *sizes, scale, KEYS=is_keys, **LAUNCH
        )
