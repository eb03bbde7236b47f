import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops.nn.attention.layout import split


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
    lse: Tensor | None,
) -> None:
    inputs = *split(x, memory), query_offsets, key_offsets
    _C.attention(*inputs, heads, causal, scale, bias, anchors, out, lse)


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
    grads = split(grad_x, None if memory is None else grad_memory)
    inputs = *split(x, memory), query_offsets, key_offsets
    # Each sentence has sums of its own, so that no two threads add to one.
    sums = lse.new_empty((len(query_offsets) - 1, *grad_bias.shape)) if for_bias else None
    _C.attention_backward(*inputs, heads, causal, scale, bias, anchors, grad, lse, *grads, sums)
    if sums is not None:
        torch.sum(sums, 0, out=grad_bias)
