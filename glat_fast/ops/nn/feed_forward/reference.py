import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.random import dropout
from glat_fast.ops.nn.feed_forward.activations import activated


def feed_forward(
    x: Tensor,
    up: Tensor,
    bias: Tensor,
    down: Tensor,
    activation: int,
    gated: bool,
    rate: float,
    seed: Tensor | None,
) -> Tensor:
    return F.linear(dropout(activated(F.linear(x, up, bias), activation, gated), rate, seed), down)
