"""One row of a CTC lattice, held by one Triton program in its registers.

Lane i has two states: target i (state 2i + 1), and the blank after it (2i + 2). The first blank is
a scalar. So S targets need S lanes, and a frame needs one shift across lanes.
"""

import triton
import triton.language as tl

UNSPECIALISED = ["blank", "vocab", "max_frames", "max_targets"]
UNSPECIALISED += ["row_stride", "frame_stride", "column_stride"]


@triton.jit
def open_row(
    targets_ptr, input_lengths_ptr, target_lengths_ptr, row, blank, vocab, max_frames, max_targets,
    column_stride, COMPACT: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A row with a bad length or id is not `valid`, and gets no frames and no targets.

    Returns valid, frames, length, the offsets of the blank's and the targets' scores in a frame,
    and whether each target may lead straight to the next.
    """
    i = tl.arange(0, BLOCK)
    frames, length = tl.load(input_lengths_ptr + row), tl.load(target_lengths_ptr + row)
    valid = (frames >= 0) & (frames <= max_frames) & (length >= 0) & (length <= max_targets)
    length = tl.where(valid, length, 0)
    ids = tl.load(targets_ptr + row * max_targets + i, mask=i < length, other=0)
    following = tl.load(targets_ptr + row * max_targets + i + 1, mask=i + 1 < length, other=0)
    valid &= tl.sum(((ids < 0) | (ids >= vocab)).to(tl.int32)) == 0
    frames, length = (
        tl.where(valid, frames, 0).to(tl.int32),
        tl.where(valid, length, 0).to(tl.int32),
    )
    if COMPACT:
        blank_at, targets_at = tl.zeros((), tl.int64), (i + 1).to(tl.int64) * column_stride
    else:
        blank_at, targets_at = blank.to(tl.int64) * column_stride, ids * column_stride
    return valid, frames, length, blank_at, targets_at, (i + 1 < length) & (following != ids)


@triton.jit
def lane(values, index, BLOCK: tl.constexpr):
    """values[index], or -inf if there is no such lane."""
    return tl.max(tl.where(tl.arange(0, BLOCK) == index, values, -float("inf")))


@triton.jit
def from_left(values, first, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    return tl.where(i == 0, first, tl.gather(values, tl.maximum(i - 1, 0), 0))
