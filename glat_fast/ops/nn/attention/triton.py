"""Attention with an online softmax. One tile covers a usual sentence.

A program takes one tile of one head of one sentence. The backward pass has a kernel over queries
and one over keys, so that each gradient has a single writer.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import INF, OPTIONS, dot
from glat_fast.ops.nn.attention.layout import split


def _tile(dtype: torch.dtype, head_width: int, causal: bool) -> dict[str, int]:
    wide = dtype == torch.float32 or head_width > 64  # a larger tile would spill
    return {
        "WIDTH": head_width,
        "DEPTH": max(16, triton.next_power_of_2(head_width)),
        "TILE": 16 if wide else 64,
        "CAUSAL": causal,
        "num_warps": 4,
        "num_stages": 1,
        **OPTIONS,
    }


@triton.jit
def _sentence(offsets_ptr):
    b = tl.program_id(0)
    return tl.load(offsets_ptr + b), tl.load(offsets_ptr + b + 1)


@triton.jit
def _head(rows, end, stride, WIDTH: tl.constexpr, DEPTH: tl.constexpr):
    depth = tl.arange(0, DEPTH)[None, :]
    at = rows[:, None] * stride + tl.program_id(1) * WIDTH + depth
    return at, (rows < end)[:, None] & (depth < WIDTH)


@triton.jit
def _read(ptr, rows, end, stride, WIDTH: tl.constexpr, DEPTH: tl.constexpr):
    at, inside = _head(rows, end, stride, WIDTH, DEPTH)
    return tl.load(ptr + at, mask=inside, other=0.0)


@triton.jit
def _write(ptr, values, rows, end, stride, WIDTH: tl.constexpr, DEPTH: tl.constexpr):
    at, inside = _head(rows, end, stride, WIDTH, DEPTH)
    tl.store(ptr + at, values, mask=inside)


@triton.jit
def _dots(a, b):
    return dot(a, tl.trans(b), tl.zeros((a.shape[0], b.shape[0]), tl.float32))


@triton.jit
def _ahead(queries, keys, start):
    """Where a key's row follows a query's. Rows near `start` fit in 32 bits, counted from it."""
    return (keys - start).to(tl.int32) > (queries - start).to(tl.int32)


@triton.jit
def _anchors(anchors_ptr, queries, query_end, key_count, reach):
    """Clamped to where they stop making a difference, which fits in 32 bits."""
    anchors = tl.load(anchors_ptr + queries, mask=queries < query_end, other=0)
    return tl.minimum(tl.maximum(anchors, -reach), key_count + reach).to(tl.int32)


@triton.jit
def _columns(positions, anchors, reach):
    """Of the bias table. They lie inside it even for rows past a sentence's end."""
    return tl.minimum(tl.maximum(positions.to(tl.int32) - anchors, -reach), reach) + reach


@triton.jit
def _bias(bias_ptr, columns, reach):
    return tl.load(bias_ptr + tl.program_id(1) * (2 * reach + 1) + columns)


@triton.jit(do_not_specialize=["reach"])
def _attention_kernel(
    q_ptr, k_ptr, v_ptr, query_offsets_ptr, key_offsets_ptr, out_ptr, lse_ptr,
    bias_ptr, anchors_ptr, reach, scale, q_stride, k_stride, out_stride,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    first_query, query_end = _sentence(query_offsets_ptr)
    first_key, key_end = _sentence(key_offsets_ptr)
    first_query += tl.program_id(2) * TILE
    if first_query >= query_end:
        return
    queries = first_query + tl.arange(0, TILE)
    q = _read(q_ptr, queries, query_end, q_stride, WIDTH, DEPTH)
    top, total = tl.full((TILE,), -INF, tl.float32), tl.zeros((TILE,), tl.float32)
    out = tl.zeros((TILE, DEPTH), tl.float32)
    STEP: tl.constexpr = TILE if bias_ptr is None else min(TILE, 32)  # a bias takes registers
    if bias_ptr is not None:
        anchors = _anchors(anchors_ptr, queries, query_end, key_end - first_key, reach)[:, None]
    for start in range(first_key, key_end, STEP):
        keys = start + tl.arange(0, STEP).to(tl.int64)
        scores = _dots(q, _read(k_ptr, keys, key_end, k_stride, WIDTH, DEPTH)) * scale
        if bias_ptr is not None:
            scores += _bias(bias_ptr, _columns((keys - first_key)[None, :], anchors, reach), reach)
        scores = tl.where((keys < key_end)[None, :], scores, -INF)
        if CAUSAL:
            scores = tl.where(_ahead(queries[:, None], keys[None, :], start), -INF, scores)
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        v = _read(v_ptr, keys, key_end, k_stride, WIDTH, DEPTH)
        out = dot(p.to(v.dtype), v, out * fade[:, None])
        top, total = new_top, total * fade + tl.sum(p, 1)
    _write(out_ptr, out / total[:, None], queries, query_end, out_stride, WIDTH, DEPTH)
    at = queries * tl.num_programs(1) + tl.program_id(1)
    tl.store(lse_ptr + at, top + tl.log(total), mask=queries < query_end)


@triton.jit(do_not_specialize=["reach"])
def _query_gradient_kernel(
    q_ptr, k_ptr, v_ptr, query_offsets_ptr, key_offsets_ptr, grad_ptr, lse_ptr, mean_ptr,
    out_ptr, dq_ptr, sums_ptr, bias_ptr, anchors_ptr, reach, scale, q_stride, k_stride, out_stride,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """With dP = dO V^T, the scores' gradient is P (dP - mean), where mean = dO . O.

    Each query has a row of sums for the bias's gradient. Only its two ends belong to more than one
    key, and those are summed in registers, so nothing is atomic.
    """
    first_query, query_end = _sentence(query_offsets_ptr)
    first_key, key_end = _sentence(key_offsets_ptr)
    first_query += tl.program_id(2) * TILE
    if first_query >= query_end:
        return
    queries = first_query + tl.arange(0, TILE)
    q = _read(q_ptr, queries, query_end, q_stride, WIDTH, DEPTH)
    grad = _read(grad_ptr, queries, query_end, out_stride, WIDTH, DEPTH)
    out = _read(out_ptr, queries, query_end, out_stride, WIDTH, DEPTH)
    mean = tl.sum(grad.to(tl.float32) * out.to(tl.float32), 1)
    at = queries * tl.num_programs(1) + tl.program_id(1)
    tl.store(mean_ptr + at, mean, mask=queries < query_end)
    lse = tl.load(lse_ptr + at, mask=queries < query_end, other=0.0)
    dq = tl.zeros((TILE, DEPTH), tl.float32)
    behind, beyond = tl.zeros((TILE,), tl.float32), tl.zeros((TILE,), tl.float32)
    # A bias's addresses take registers, and so do those of its sums.
    STEP: tl.constexpr = TILE if bias_ptr is None else min(TILE, 32) if sums_ptr is None else 16
    if bias_ptr is not None:
        anchors = _anchors(anchors_ptr, queries, query_end, key_end - first_key, reach)[:, None]
    for start in range(first_key, key_end, STEP):
        keys = start + tl.arange(0, STEP).to(tl.int64)
        k = _read(k_ptr, keys, key_end, k_stride, WIDTH, DEPTH)
        v = _read(v_ptr, keys, key_end, k_stride, WIDTH, DEPTH)
        scores = _dots(q, k) * scale
        if bias_ptr is not None:
            columns = _columns((keys - first_key)[None, :], anchors, reach)
            scores += _bias(bias_ptr, columns, reach)
        p = tl.where((keys < key_end)[None, :], tl.exp(scores - lse[:, None]), 0.0)
        if CAUSAL:
            p = tl.where(_ahead(queries[:, None], keys[None, :], start), 0.0, p)
        ds = p * (_dots(grad, v) - mean[:, None])
        dq = dot(ds.to(k.dtype), k, dq)
        if sums_ptr is not None:
            real = (queries < query_end)[:, None] & (keys < key_end)[None, :]
            near = real & (columns > 0) & (columns < 2 * reach)
            tl.store(sums_ptr + at[:, None] * (2 * reach + 1) + columns, ds, mask=near)
            behind += tl.sum(tl.where(columns == 0, ds, 0.0), 1)
            beyond += tl.sum(tl.where(columns == 2 * reach, ds, 0.0), 1)
    if sums_ptr is not None:
        tl.store(sums_ptr + at * (2 * reach + 1), behind, mask=queries < query_end)
        tl.store(sums_ptr + at * (2 * reach + 1) + 2 * reach, beyond, mask=queries < query_end)
    _write(dq_ptr, dq * scale, queries, query_end, q_stride, WIDTH, DEPTH)


@triton.jit(do_not_specialize=["reach"])
def _key_gradient_kernel(
    q_ptr, k_ptr, v_ptr, query_offsets_ptr, key_offsets_ptr, grad_ptr, lse_ptr, mean_ptr,
    dk_ptr, dv_ptr, bias_ptr, anchors_ptr, reach, scale, q_stride, k_stride, out_stride,
    WIDTH: tl.constexpr, DEPTH: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    first_query, query_end = _sentence(query_offsets_ptr)
    first_key, key_end = _sentence(key_offsets_ptr)
    if first_key + tl.program_id(2) * TILE >= key_end:
        return
    positions = tl.program_id(2) * TILE + tl.arange(0, TILE)
    keys = first_key + positions
    k = _read(k_ptr, keys, key_end, k_stride, WIDTH, DEPTH)
    v = _read(v_ptr, keys, key_end, k_stride, WIDTH, DEPTH)
    dk, dv = tl.zeros((TILE, DEPTH), tl.float32), tl.zeros((TILE, DEPTH), tl.float32)
    STEP: tl.constexpr = min(TILE, 32)  # two gradients leave no registers for a wider one
    for start in range(first_query, query_end, STEP):
        queries = start + tl.arange(0, STEP).to(tl.int64)
        q = _read(q_ptr, queries, query_end, q_stride, WIDTH, DEPTH)
        grad = _read(grad_ptr, queries, query_end, out_stride, WIDTH, DEPTH)
        at = queries * tl.num_programs(1) + tl.program_id(1)
        lse = tl.load(lse_ptr + at, mask=queries < query_end, other=INF)  # so that p is 0
        mean = tl.load(mean_ptr + at, mask=queries < query_end, other=0.0)
        scores = _dots(k, q) * scale
        if bias_ptr is not None:
            anchors = _anchors(anchors_ptr, queries, query_end, key_end - first_key, reach)
            scores += _bias(bias_ptr, _columns(positions[:, None], anchors[None, :], reach), reach)
        p = tl.exp(scores - lse[None, :])
        if CAUSAL:
            p = tl.where(_ahead(queries[None, :], keys[:, None], start), 0.0, p)
        dv = dot(p.to(grad.dtype), grad, dv)
        dk = dot((p * (_dots(v, grad) - mean[None, :])).to(q.dtype), q, dk)
    _write(dk_ptr, dk * scale, keys, key_end, k_stride, WIDTH, DEPTH)
    _write(dv_ptr, dv, keys, key_end, k_stride, WIDTH, DEPTH)


def _scoring(bias: Tensor | None, anchors: Tensor | None, scale: float, head_width: int) -> tuple:
    return bias, anchors, 0 if bias is None else bias.shape[1] // 2, scale or head_width**-0.5


def attention(
    x: Tensor,
    memory: Tensor | None,
    bias: Tensor | None,
    anchors: Tensor | None,
    query_offsets: Tensor,
    key_offsets: Tensor,
    max_queries: int,
    max_keys: int,
    causal: bool,
    heads: int,
    scale: float,
    out: Tensor,
    lse: Tensor,
) -> None:
    q, k, v = split(x, memory)
    tile = _tile(x.dtype, out.shape[1] // heads, causal)
    _attention_kernel[(len(query_offsets) - 1, heads, triton.cdiv(max_queries, tile["TILE"]))](
        q, k, v, query_offsets, key_offsets, out, lse,
        *_scoring(bias, anchors, scale, tile["WIDTH"]),
        q.stride(0), k.stride(0), out.stride(0), **tile,
    )  # fmt: skip


def attention_backward(
    grad: Tensor,
    x: Tensor,
    memory: Tensor | None,
    bias: Tensor | None,
    anchors: Tensor | None,
    out: Tensor,
    lse: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    max_queries: int,
    max_keys: int,
    causal: bool,
    heads: int,
    scale: float,
    for_bias: bool,
    grad_x: Tensor,
    grad_memory: Tensor,
    grad_bias: Tensor,
) -> None:
    q, k, v = split(x, memory)
    dq, dk, dv = split(grad_x, None if memory is None else grad_memory)
    tile, batch = _tile(x.dtype, out.shape[1] // heads, causal), len(query_offsets) - 1
    shared = q, k, v, query_offsets, key_offsets, grad, lse, torch.empty_like(lse)
    sums = lse.new_zeros((len(x), *grad_bias.shape)) if for_bias else None
    rest = *_scoring(bias, anchors, scale, tile["WIDTH"]), q.stride(0), k.stride(0), out.stride(0)
    grids = [(batch, heads, triton.cdiv(most, tile["TILE"])) for most in (max_queries, max_keys)]
    _query_gradient_kernel[grids[0]](*shared, out, dq, sums, *rest, **tile, maxnreg=255)
    _key_gradient_kernel[grids[1]](*shared, dk, dv, *rest, **tile)
    if sums is not None:
        torch.sum(sums, 0, out=grad_bias)
