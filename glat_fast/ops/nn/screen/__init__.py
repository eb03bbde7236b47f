"""Each row's best word, among the few that a low-rank copy of the output layer puts forward."""

from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common.projection import as_rows
from glat_fast.ops.backends import choose
from glat_fast.ops.nn.screen import reference

CANDIDATES = 256


class Factors(NamedTuple):
    """`F.linear(F.linear(hidden, down, shift), up, bias)` ranks words much as their logits do."""

    down: Tensor  # [R, D]; R is a multiple of 16, and at most 128
    shift: Tensor  # [R]
    up: Tensor  # [V, R]
    bias: Tensor  # [V]; -inf keeps a word out


def screened_argmax(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, screen: Factors, count: int = CANDIDATES
) -> Tensor:
    """The argmax of `F.linear(hidden, weight, bias)` among up to `count` candidates for each row.

    All tensors have one floating-point type. `int8.screened` is the CPU's kernel.
    """
    projected = torch.addmm(screen.shift, hidden, screen.down.T)
    if choose(hidden.device) != "triton":
        scores = torch.addmm(screen.bias.float(), projected.float(), screen.up.float().T)
        logits = hidden.double() @ weight.double().T + (0 if bias is None else bias)
        return reference.best_candidate(logits, scores, count)
    from glat_fast.ops.nn.screen import triton

    best = hidden.new_empty(len(hidden), dtype=torch.int64)
    exact = as_rows(hidden), as_rows(weight), None if bias is None else bias.contiguous()
    with torch.cuda.device_of(hidden):
        triton.screened_argmax(
            *exact, projected, screen.up.contiguous(), screen.bias.contiguous(), count, best
        )
    return best
