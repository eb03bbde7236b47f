"""The activation functions. Kernels know each by its place in the table."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu-tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
NAMES = tuple(ACTIVATIONS)


def number(name: str) -> int:
    if name not in NAMES:
        raise ValueError(f"there is no activation {name!r}; choose from {', '.join(NAMES)}")
    return NAMES.index(name)


def activated(x: Tensor, activation: int, gated: bool) -> Tensor:
    """If `gated`, the activation of the first half of each row times the second half."""
    function = ACTIVATIONS[NAMES[activation]]
    if not gated:
        return function(x)
    first, second = x.chunk(2, 1)
    return function(first) * second
