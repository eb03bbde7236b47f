"""Attention for one word in each row, as a left-to-right search needs it. It has no gradient."""

from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.backends import choose
from glat_fast.ops._network.attention import attention
from glat_fast.ops._network.attention.layout import Spans
from glat_fast.ops._network.recording import activations


class Keys(NamedTuple):
    """A row attends to the first `counts` of the memory's rows that its `places` name."""

    places: Tensor  # [rows, capacity]
    counts: Tensor  # [rows]
    spans: Spans  # the same, for a memory in which each sentence's keys lie together


def step_attention(
    x: Tensor, memory: Tensor, keys: Keys, heads: int, scale: float | None, bias: Tensor | None
) -> Tensor:
    """As `attention`, with any bias anchored at a row's last key.

    If `x` is [rows, 3D], all counts are equal, and its keys and values are stored as the last.
    """
    width, backend = memory.shape[1] // 2, choose(x.device)
    if backend == "native":
        out = activations(x, x.shape[0], width)
        _C.step_attention(x, memory, keys.places, keys.counts, heads, scale or 0, bias, out)
        return out
    if backend == "triton":
        from glat_fast.ops._network.attention import step_triton

        out = x.new_empty(x.shape[0], width)
        with torch.cuda.device_of(x):
            step_triton.step_attention(x, memory, *keys[:2], heads, scale or 0, bias, out)
        return out
    if x.shape[1] > width:
        places = keys.places[:, : keys.spans.max_keys]
        memory[places[:, -1]] = x[:, width:].to(memory.dtype)
        x, memory = x[:, :width], memory.index_select(0, places.flatten())
    anchors = None if bias is None else keys.counts - 1
    return attention(x, memory, keys.spans, heads, scale, bias, anchors)
