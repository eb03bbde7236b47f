"""Turns weights into bytes, for the instruction set in use."""

import torch
from torch import Tensor

from glat_fast._C import STRIP
from glat_fast.ops.nn.int8.backend import kernels
from glat_fast.ops.nn.int8.layout import Packed, Words


def pack(weight: Tensor, bias: Tensor | None = None) -> Packed:
    """The arguments of F.linear."""
    weight = weight.detach().float().contiguous()
    outputs, inputs = weight.shape
    shape = _padded(outputs) // STRIP, _padded(inputs) // 4, 4 * STRIP
    strips, terms = weight.new_empty(shape, dtype=torch.int8), weight.new_zeros(3, _padded(outputs))
    kernels().int8_pack(weight, strips, terms[:2])
    if bias is not None:
        terms[2, :outputs] = bias.detach()
    return Packed(outputs, inputs, strips, terms)


def pack_words(weight: Tensor, bias: Tensor | None = None, gain: Tensor | None = None) -> Words:
    """The output projection. A bias of -inf bans its word.

    `gain` is that of the norm that makes the frames. A few large channels would leave the others
    few levels, so each channel's range is then shared evenly between the frames and the words.
    """
    weight, balance = weight.detach().float().contiguous(), None
    if gain is not None:
        sizes = weight[:: max(1, len(weight) // 1024)].square().mean(0).sqrt(), gain.detach().abs()
        of_words, of_frames = (size.clamp(min=1e-3 * size.max() + 1e-30) for size in sizes)
        balance = (of_words / of_frames).sqrt()
        weight = weight / balance
    vocab, width = weight.shape
    rows = weight.new_empty((vocab, _padded(width)), dtype=torch.uint8)
    grids = weight.new_empty((2, vocab))
    kernels().int8_pack_words(weight, rows, grids)
    bias = None if bias is None else weight.new_empty(vocab).copy_(bias.detach())
    return Words(rows, grids, bias, balance)


def _padded(size: int) -> int:
    return size + -size % STRIP
