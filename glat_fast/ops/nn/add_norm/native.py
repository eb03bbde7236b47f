from torch import Tensor

from glat_fast import _C


def add_norm(
    branch: Tensor,
    stream: Tensor | None,
    bias: Tensor,
    gain: Tensor,
    shift: Tensor,
    centred: bool,
    epsilon: float,
    rate: float,
    seed: Tensor | None,
    *outputs: Tensor,
) -> None:
    key = 0 if seed is None else int(seed)
    _C.add_norm(branch, stream, bias, gain, shift, centred, epsilon, rate, key, *outputs)


def add_norm_backward(
    grad_total: Tensor,
    grad_normed: Tensor,
    total: Tensor,
    gain: Tensor,
    centred: bool,
    epsilon: float,
    rate: float,
    seed: Tensor | None,
    *outputs: Tensor,
) -> None:
    key = 0 if seed is None else int(seed)
    _C.add_norm_backward(
        grad_total, grad_normed, total, gain, centred, epsilon, rate, key, *outputs
    )
