"""Bias, dropout, the residual sum and the next layer norm, in one pass over the rows."""

from typing import Any

import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.autograd import Gradients, first_order
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.random import draw_seed
from glat_fast.ops.backends import choose
from glat_fast.ops.nn.add_norm import reference
from glat_fast.ops.nn.launch_graph import activations


def add_norm(
    branch: Tensor,
    stream: Tensor | None,
    bias: Tensor,
    gain: Tensor,
    shift: Tensor,
    rate: float,
    centred: bool = True,
    epsilon: float = reference.EPSILON,
) -> tuple[Tensor, Tensor]:
    """`stream + dropout(branch + bias)` in fp32, and its layer norm in the dtype of `branch`.

    Unless it is `centred`, the norm subtracts no mean: it is RMSNorm.
    """
    backend = choose(branch.device)
    seed = draw_seed(branch.device) if rate else None
    rest = stream, bias, gain, shift, centred, epsilon, rate, seed
    if backend == "reference":
        return reference.add_norm(branch, *rest)
    if not torch.is_grad_enabled():
        total, normed = _add_norm(backend, branch.contiguous(), *rest)
        return total, normed
    return _AddNorm.apply(branch.contiguous(), *rest, backend)


class _AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        branch: Tensor,
        stream: Tensor | None,
        bias: Tensor,
        gain: Tensor,
        shift: Tensor,
        centred: bool,
        epsilon: float,
        rate: float,
        seed: Tensor | None,
        backend: str,
    ) -> tuple[Tensor, Tensor]:
        ctx.backend, ctx.form = backend, (centred, epsilon, rate)
        total, normed = _add_norm(backend, branch, stream, bias, gain, shift, *ctx.form, seed)
        ctx.save_for_backward(total, gain, seed)
        return total, normed

    @staticmethod
    @first_order
    def backward(ctx: Any, saved: tuple, grad_total: Tensor, grad_normed: Tensor) -> Gradients:
        total, gain, seed = saved
        tensors = grad_total.contiguous(), grad_normed.contiguous(), total, gain
        stream, branch, sums = _add_norm_backward(ctx.backend, *tensors, *ctx.form, seed)
        return branch, stream if ctx.needs_input_grad[1] else None, *sums.sum(0), *(None,) * 5


@kernel
def _add_norm(
    branch: Tensor,
    stream: Tensor | None,
    bias: Tensor,
    gain: Tensor,
    shift: Tensor,
    centred: bool,
    epsilon: float,
    rate: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    normed = activations(branch, *branch.shape)
    if branch.dtype == torch.float32:
        return activations(branch, *branch.shape), normed
    return torch.empty_like(branch, dtype=torch.float32), normed


@kernel
def _add_norm_backward(
    grad_total: Tensor,
    grad_normed: Tensor,
    total: Tensor,
    gain: Tensor,
    centred: bool,
    epsilon: float,
    rate: float,
    seed: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of stream and branch, and by blocks of rows those of bias, gain and shift."""
    rows, width = total.shape
    sums = total.new_empty((-(-rows // _C.SUM_BLOCK), 3, width))
    return torch.empty_like(total), torch.empty_like(grad_normed), sums
