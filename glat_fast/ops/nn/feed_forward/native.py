import torch
from torch import Tensor

from glat_fast import _C


def expand(
    x: Tensor, up: Tensor, bias: Tensor, rate: float, seed: Tensor | None, inner: Tensor
) -> None:
    _C.rectify(torch.mm(x, up.T, out=inner), bias, rate, 0 if seed is None else int(seed))


def expand_backward(
    grad: Tensor,
    down: Tensor,
    inner: Tensor,
    rate: float,
    summed: bool,
    grad_inner: Tensor,
    sums: Tensor,
) -> None:
    _C.rectify_backward(torch.mm(grad, down, out=grad_inner), inner, rate, sums if summed else None)


def activate(
    product: Tensor,
    bias: Tensor,
    activation: int,
    gated: bool,
    rate: float,
    seed: Tensor | None,
    inner: Tensor,
) -> None:
    _C.activate(product, bias, activation, gated, rate, 0 if seed is None else int(seed), inner)


def activate_backward(
    grad: Tensor,
    down: Tensor,
    product: Tensor,
    bias: Tensor,
    activation: int,
    gated: bool,
    rate: float,
    seed: Tensor | None,
    summed: bool,
    grad_product: Tensor,
    sums: Tensor,
) -> None:
    grad_inner = torch.mm(grad, down, out=grad_product[:, : down.shape[1]])
    forward = product, bias, activation, gated, rate, 0 if seed is None else int(seed)
    _C.activate_backward(*forward, grad_inner, grad_product, sums if summed else None)
