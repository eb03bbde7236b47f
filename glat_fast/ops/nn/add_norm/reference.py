import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.projection import widened
from glat_fast.ops._common.random import dropout

EPSILON = 1e-5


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
) -> tuple[Tensor, Tensor]:
    total = dropout(widened(branch) + bias, rate, seed)
    if stream is not None:
        total = stream + total
    normed = normalised(total, widened(gain), widened(shift), centred, epsilon)
    return total, normed.to(branch.dtype)


def normalised(x: Tensor, gain: Tensor, shift: Tensor, centred: bool, epsilon: float) -> Tensor:
    if centred:
        return F.layer_norm(x, gain.shape, gain, shift, epsilon)
    return x * (x.square().mean(1, keepdim=True) + epsilon).rsqrt() * gain + shift
