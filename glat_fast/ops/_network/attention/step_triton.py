"""One query's attention. A program takes one head of one row, and reads each key where it lies."""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import INF, OPTIONS


def _tile(head_width: int) -> dict[str, int]:
    depth = max(16, triton.next_power_of_2(head_width))
    return {"DEPTH": depth, "KEYS": max(2, 1024 // depth), "num_warps": 1, **OPTIONS}


@triton.jit
def _clamped(x, least, most):
    return tl.minimum(tl.maximum(x, least), most)


@triton.jit(do_not_specialize=["capacity", "memory_rows", "reach"])
def _step_kernel(
    x_ptr, memory_ptr, places_ptr, counts_ptr, bias_ptr, out_ptr,
    capacity, memory_rows, reach, scale,
    HEADS: tl.constexpr, WIDTH: tl.constexpr, APPEND: tl.constexpr,
    DEPTH: tl.constexpr, KEYS: tl.constexpr,
):  # fmt: skip
    """A new key is used from registers, so nothing that this launch stores is read back."""
    WHOLE: tl.constexpr = HEADS * WIDTH
    row, head = (tl.program_id(0) // HEADS).to(tl.int64), tl.program_id(0) % HEADS
    columns, inside = head * WIDTH + tl.arange(0, DEPTH), tl.arange(0, DEPTH) < WIDTH
    x_ptr += row * (3 * WHOLE if APPEND else WHOLE) + columns
    places_ptr += row * capacity
    last = _clamped(tl.load(counts_ptr + row), 1, capacity).to(tl.int32) - 1
    newest = memory_ptr + _clamped(tl.load(places_ptr + last), 0, memory_rows - 1) * 2 * WHOLE
    newest += columns
    from_ptr = x_ptr + WHOLE if APPEND else newest
    key = tl.load(from_ptr, mask=inside, other=0.0)
    value = tl.load(from_ptr + WHOLE, mask=inside, other=0.0)
    if APPEND:
        tl.store(newest, key, mask=inside)
        tl.store(newest + WHOLE, value, mask=inside)

    q = tl.load(x_ptr, mask=inside, other=0.0).to(tl.float32) * scale
    top, total, out = tl.sum(q * key.to(tl.float32)), 1.0, value.to(tl.float32)
    if bias_ptr is not None:
        bias_ptr += head * (2 * reach + 1) + reach
        top += tl.load(bias_ptr)
    for start in range(0, last, KEYS):
        keys = start + tl.arange(0, KEYS)
        places = _clamped(tl.load(places_ptr + keys, mask=keys < last, other=0), 0, memory_rows - 1)
        at = memory_ptr + places[:, None] * 2 * WHOLE + columns[None, :]
        real = (keys < last)[:, None] & inside[None, :]
        k = tl.load(at, mask=real, other=0.0).to(tl.float32)
        v = tl.load(at + WHOLE, mask=real, other=0.0).to(tl.float32)
        scores = tl.sum(k * q[None, :], 1)
        if bias_ptr is not None:
            scores += tl.load(bias_ptr + _clamped(keys - last, -reach, 0))
        scores = tl.where(keys < last, scores, -INF)
        new_top = tl.maximum(top, tl.max(scores))
        p, fade = tl.exp(scores - new_top), tl.exp(top - new_top)
        out = out * fade + tl.sum(p[:, None] * v, 0)
        top, total = new_top, total * fade + tl.sum(p)
    tl.store(out_ptr + row * WHOLE + columns, out / total, mask=inside)


def step_attention(
    x: Tensor,
    memory: Tensor,
    places: Tensor,
    counts: Tensor,
    heads: int,
    scale: float,
    bias: Tensor | None,
    out: Tensor,
) -> None:
    """`memory`, which is written to, and `out` are contiguous."""
    width = out.shape[1] // heads
    _step_kernel[(len(x) * heads,)](
        x.contiguous(), memory, places.contiguous(), counts.contiguous(),
        None if bias is None else bias.contiguous(), out, places.shape[1], len(memory),
        0 if bias is None else bias.shape[1] // 2, scale or width**-0.5,
        HEADS=heads, WIDTH=width, APPEND=x.shape[1] > out.shape[1], **_tile(width),
    )  # fmt: skip
