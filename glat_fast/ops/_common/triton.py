"""What the Triton kernels share.

Lengths are never specialised on, and block sizes come from short fixed tables, so the number of
compilations is small. Row indices are int64 before they meet a stride.
"""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
NAN = tl.constexpr(0x7FC00000)  # its bits: Triton compares a kernel's globals, and NaN != NaN
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)

# Every launch takes these. Triton's default for fusing multiply-adds is due to change.
OPTIONS = {"enable_fp_fusion": True}

# Positions that one program holds in registers, and the warps that takes.
SEQUENCE_BLOCKS = {32: 1, 128: 1, 512: 4, 4096: 16}


def sequence_block(positions: int) -> dict[str, int]:
    block = next(size for size in SEQUENCE_BLOCKS if size >= positions)
    return {"BLOCK": block, "num_warps": SEQUENCE_BLOCKS[block], **OPTIONS}


@triton.jit
def nan():
    return tl.full((), NAN, tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def dot(a, b, total):
    """total + a @ b, summed in fp32. fp32 operands are multiplied in full, not as tf32."""
    if _INTERPRETED:  # the interpreter has no bf16 arithmetic
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, total, input_precision="ieee")


@triton.jit
def _mix(x):
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@triton.jit
def keys(seed, rows, columns):
    """The keys that random.py defines, for an int64 seed."""
    start = _mix(_mix(seed.to(tl.uint32) + 0x9E3779B9) ^ (seed >> 32).to(tl.uint32))
    row_keys = _mix(start + rows.to(tl.uint32) * 0x9E3779B9)
    return _mix(row_keys + columns.to(tl.uint32) * 0x9E3779B9)


@triton.jit
def dropout(x, rate, seed_ptr, rows, columns):
    if seed_ptr is not None:
        cut = (tl.cast(rate, tl.float32) * 16777216.0).to(tl.uint32)
        x = tl.where((keys(tl.load(seed_ptr), rows, columns) >> 8) < cut, 0.0, x * (1 / (1 - rate)))
    return x
