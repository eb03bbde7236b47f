import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import OPTIONS


@triton.jit(do_not_specialize=["blank", "pad_id", "frames"])
def _collapse_kernel(
    tokens_ptr, lengths_ptr, blank, pad_id, out_ptr, out_lengths_ptr, frames, BLOCK: tl.constexpr
):
    """One program a row: a prefix sum places the kept tokens, and padding fills the rest."""
    row = tl.program_id(0).to(tl.int64)
    tokens_ptr += row * frames
    out_ptr += row * frames
    length = tl.load(lengths_ptr + row) if lengths_ptr is not None else frames
    valid = (length >= 0) & (length <= frames)
    length = tl.where(valid, length, 0).to(tl.int32)
    kept = tl.zeros((), tl.int32)
    for start in range(0, length, BLOCK):
        t = start + tl.arange(0, BLOCK)
        token = tl.load(tokens_ptr + t, mask=t < length, other=0)
        previous = tl.load(tokens_ptr + t - 1, mask=(t < length) & (t > 0), other=0)
        keep = (
            (t < length) & ((t == 0) | (token != previous)) & (token != blank) & (token != pad_id)
        )
        tl.store(out_ptr + kept + tl.cumsum(keep.to(tl.int32), 0) - 1, token, mask=keep)
        kept += tl.sum(keep.to(tl.int32))
    for start in range(kept, frames, BLOCK):
        t = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + t, pad_id, mask=t < frames)
    tl.store(out_lengths_ptr + row, tl.where(valid, kept, -1))


def ctc_collapse(
    tokens: Tensor, lengths: Tensor | None, blank: int, pad_id: int, out: Tensor, sizes: Tensor
) -> None:
    batch, frames = tokens.shape
    _collapse_kernel[(batch,)](
        tokens, lengths, blank, pad_id, out, sizes, frames, BLOCK=128, num_warps=1, **OPTIONS
    )
