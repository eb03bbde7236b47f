import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.projection import as_rows, check_projection
from glat_fast.ops.backends import choose
from glat_fast.ops.linear_argmax import reference


def linear_argmax(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear(hidden, weight, bias).argmax(-1)`, without ever holding all the logits.

    `hidden` is [..., D] and `weight` [V, D]. A tie goes to the lowest index.
    """
    backend = choose(check.device_of("hidden", hidden))
    dtype = check_projection(hidden, weight, bias, backend)
    if backend == "reference":
        return reference.linear_argmax(hidden, weight, bias)
    return projected_max(backend, hidden, weight, bias, dtype, normalise=False)[1]


def projected_max(
    backend: str,
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    normalise: bool,
) -> tuple[Tensor, Tensor]:
    """Each row's largest logit, less its log-sum-exp if `normalise`, and its index."""
    x, words = as_rows(hidden.detach().to(dtype)), as_rows(weight.detach().to(dtype))
    bias = None if bias is None else bias.detach().contiguous()
    value, index = _row_max(backend, x, words, bias, normalise)
    return value.view(hidden.shape[:-1]), index.view(hidden.shape[:-1])


@kernel
def _row_max(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, normalise: bool
) -> tuple[Tensor, Tensor]:
    rows = hidden.shape[0]
    return hidden.new_empty(rows, dtype=torch.float32), hidden.new_empty(rows, dtype=torch.int64)
