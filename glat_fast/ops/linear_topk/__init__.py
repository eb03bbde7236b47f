from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.projection import as_rows, check_projection
from glat_fast.ops.backends import choose
from glat_fast.ops.linear_topk import reference


class LinearTopK(NamedTuple):
    log_prob: Tensor
    indices: Tensor


def linear_topk(hidden: Tensor, weight: Tensor, k: int, bias: Tensor | None = None) -> LinearTopK:
    """The `k` best of the log-softmax of `F.linear(hidden, weight, bias)`, the best first.

    `hidden` is [..., D], and both results are [..., k]. A tie goes to the lowest index. It has no
    gradient, and never holds all the logits.
    """
    backend = choose(check.device_of("hidden", hidden))
    dtype = check_projection(hidden, weight, bias, backend)
    k = check.integer("k", k)
    if not 1 <= k <= weight.shape[0]:
        raise ValueError(f"k must lie between 1 and the vocabulary's {weight.shape[0]}, not {k}")
    if backend == "reference":
        return LinearTopK(*reference.linear_topk(hidden, weight, k, bias))
    x, words = as_rows(hidden.detach().to(dtype)), as_rows(weight.detach().to(dtype))
    bias = None if bias is None else bias.detach().contiguous()
    log_prob, indices = _row_topk(backend, x, words, bias, k)
    return LinearTopK(log_prob.view(*hidden.shape[:-1], k), indices.view(*hidden.shape[:-1], k))


@kernel
def _row_topk(hidden: Tensor, weight: Tensor, bias: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    shape = hidden.shape[0], k
    return hidden.new_empty(shape, dtype=torch.float32), hidden.new_empty(shape, dtype=torch.int64)
