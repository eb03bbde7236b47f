"""Multi-head attention over packed sentences, reading heads straight from the projections."""

from typing import Any

import torch
from torch import Tensor

from glat_fast.ops._common.autograd import Gradients, first_order
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.projection import widened
from glat_fast.ops.backends import choose
from glat_fast.ops.nn.attention import native, reference
from glat_fast.ops.nn.attention.layout import Spans
from glat_fast.ops.nn.launch_graph import activations


def attention(
    x: Tensor,
    memory: Tensor | None,
    spans: Spans,
    heads: int,
    scale: float | None = None,
    bias: Tensor | None = None,
    anchors: Tensor | None = None,
    spare: Tensor | None = None,
) -> Tensor:
    """Returns [N, D]. Every sentence with a query must have a key.

    For self-attention, `x` [N, 3D] holds queries, keys and values, and `memory` is None. Otherwise
    `x` [N, D] holds the queries, and `memory` [M, 2D] the keys and values. Rows past the last
    sentence are not read, and their output is undefined.

    A score is `scale * q . k`, by default over the root of a head's width. With a finite
    `bias` [heads, 2R + 1] and `anchors` [N], the score of row n and its sentence's key j gains
    `bias[head, clamp(j - anchors[n], -R, R) + R]`.

    Without a gradient, the result may be written over `spare`, which has its shape and type.
    """
    backend = choose(x.device)
    if scale is not None and not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}")
    if bias is not None or anchors is not None:
        bias, anchors = _checked_bias(bias, anchors, heads, x.shape[0])
    if backend == "reference":
        return reference.attention(x, memory, spans, heads, scale, bias, anchors)
    inputs = x.contiguous(), None if memory is None else memory.contiguous(), bias, anchors
    if spare is not None and backend == "native" and not x.requires_grad:
        native.attention(*inputs, *spans, heads, scale or 0.0, spare, None)  # type: ignore[arg-type]
        return spare
    if not torch.is_grad_enabled():  # on one sentence, autograd's bookkeeping would show
        return _attention(backend, *inputs, *spans, heads, scale or 0.0)[0]
    return _Attention.apply(*inputs, spans, heads, scale or 0.0, backend)


def _checked_bias(
    bias: Tensor | None, anchors: Tensor | None, heads: int, rows: int
) -> tuple[Tensor, Tensor]:
    if bias is None or anchors is None:
        raise ValueError("bias and anchors go together")
    if bias.ndim != 2 or bias.shape[0] != heads or bias.shape[1] < 3 or bias.shape[1] % 2 == 0:
        raise ValueError(f"bias must be [{heads}, 2R + 1] with R >= 1, not {list(bias.shape)}")
    if anchors.shape != (rows,) or anchors.dtype != torch.int64:
        raise ValueError(f"anchors must be int64 [{rows}]")
    return widened(bias).contiguous(), anchors.contiguous()


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        memory: Tensor | None,
        bias: Tensor | None,
        anchors: Tensor | None,
        spans: Spans,
        heads: int,
        scale: float,
        backend: str,
    ) -> Tensor:
        inputs = x, memory, bias, anchors
        out, lse = _attention(backend, *inputs, *spans, heads, scale)
        ctx.save_for_backward(*inputs, out, lse, spans.query_offsets, spans.key_offsets)
        ctx.backend = backend
        ctx.form = spans.max_queries, spans.max_keys, spans.causal, heads, scale
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, saved: tuple, grad: Tensor) -> Gradients:
        _, for_memory, for_bias = ctx.needs_input_grad[:3]
        x, memory, bias = _attention_backward(
            ctx.backend, grad.contiguous(), *saved, *ctx.form, for_bias
        )
        return x, memory if for_memory else None, bias if for_bias else None, *(None,) * 5


@kernel
def _attention(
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
) -> tuple[Tensor, Tensor]:
    """The output, and the log-sum-exp of each query's scores in each head.

    A scale of 0 stands for the default.
    """
    rows, width = x.shape[0], x.shape[1] // 3 if memory is None else x.shape[1]
    return activations(x, rows, width), x.new_empty((rows, heads), dtype=torch.float32)


@kernel
def _attention_backward(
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
) -> tuple[Tensor, Tensor, Tensor]:
    grad_bias = lse.new_empty(bias.shape if for_bias and bias is not None else 0)
    return x.new_empty(x.shape), x.new_empty(0 if memory is None else memory.shape), grad_bias
