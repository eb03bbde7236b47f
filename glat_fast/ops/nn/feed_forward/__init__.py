"""The feed-forward block. Between its two products there is one pass over the rows each way.

Plain ReLU works in place, since its output gives its derivative. The others keep their input too.
"""

from typing import Any

import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.autograd import Gradients, first_order
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.projection import autocast_dtype
from glat_fast.ops._common.random import draw_seed
from glat_fast.ops.backends import choose
from glat_fast.ops.nn.feed_forward import activations, reference

_RELU = activations.number("relu")


def feed_forward(
    x: Tensor,
    up: Tensor,
    bias: Tensor,
    down: Tensor,
    rate: float,
    activation: str = "relu",
    gated: bool = False,
) -> Tensor:
    """`dropout(activation(x @ up.T + bias)) @ down.T`, for x [N, D] and down [D, F].

    If `gated`, `up` and `bias` have 2F rows: the last F multiply the activation of the first F.
    """
    backend, number = choose(x.device), activations.number(activation)
    wide = down.shape[1] * (2 if gated else 1)
    if up.shape[0] != wide or bias.shape != (wide,):
        raise ValueError(f"up and bias must have {wide} rows, not {len(up)} and {len(bias)}")
    seed = draw_seed(x.device) if rate else None
    if backend == "reference":
        return reference.feed_forward(x, up, bias, down, number, gated, rate, seed)
    if (dtype := autocast_dtype(x)) is not None:
        x, up, down = x.to(dtype), up.to(dtype), down.to(dtype)
    return _FeedForward.apply(x, up, bias, down, number, gated, rate, seed, backend)


class _FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        up: Tensor,
        bias: Tensor,
        down: Tensor,
        activation: int,
        gated: bool,
        rate: float,
        seed: Tensor | None,
        backend: str,
    ) -> Tensor:
        if activation == _RELU and not gated:
            (inner,) = _expand(backend, x, up, bias, rate, seed)
            ctx.save_for_backward(x, up, down, inner, None, bias, None)
        else:
            product = x @ up.T
            (inner,) = _activate(backend, product, bias, activation, gated, rate, seed)
            kept = inner if ctx.needs_input_grad[3] else None
            ctx.save_for_backward(x, up, down, kept, product, bias, seed)
        ctx.backend, ctx.activation, ctx.gated, ctx.rate = backend, activation, gated, rate
        return inner @ down.T

    @staticmethod
    @first_order
    def backward(ctx: Any, saved: tuple, grad: Tensor) -> Gradients:
        x, up, down, inner, product, bias, seed = saved
        for_x, for_up, for_bias, for_down = ctx.needs_input_grad[:4]
        grad_down, unused = grad.T @ inner if for_down else None, (None,) * 5
        if not (for_x or for_up or for_bias):
            return None, None, None, grad_down, *unused
        if product is None:
            wide, sums = _expand_backward(ctx.backend, grad, down, inner, ctx.rate, for_bias)
        else:
            forward = product, bias, ctx.activation, ctx.gated, ctx.rate, seed
            wide, sums = _activate_backward(ctx.backend, grad, down, *forward, for_bias)
        return (
            wide @ up if for_x else None,
            wide.T @ x if for_up else None,
            sums.sum(0) if for_bias else None,
            grad_down,
            *unused,
        )


@kernel
def _expand(x: Tensor, up: Tensor, bias: Tensor, rate: float, seed: Tensor | None) -> tuple[Tensor]:
    return (x.new_empty((x.shape[0], up.shape[0])),)


@kernel
def _expand_backward(
    grad: Tensor, down: Tensor, inner: Tensor, rate: float, summed: bool
) -> tuple[Tensor, Tensor]:
    return _gradient_and_sums(inner, summed)


@kernel
def _activate(
    product: Tensor, bias: Tensor, activation: int, gated: bool, rate: float, seed: Tensor | None
) -> tuple[Tensor]:
    return (product.new_empty((product.shape[0], product.shape[1] // (2 if gated else 1))),)


@kernel
def _activate_backward(
    grad: Tensor,
    down: Tensor,
    product: Tensor,
    bias: Tensor,
    activation: int,
    gated: bool,
    rate: float,
    seed: Tensor | None,
    summed: bool,
) -> tuple[Tensor, Tensor]:
    return _gradient_and_sums(product, summed)


def _gradient_and_sums(like: Tensor, summed: bool) -> tuple[Tensor, Tensor]:
    """The gradient before the bias, and if `summed` its sums over blocks of rows."""
    rows, width = like.shape
    blocks = -(-rows // _C.SUM_BLOCK) if summed else 0
    return torch.empty_like(like), like.new_empty((blocks, width), dtype=torch.float32)
