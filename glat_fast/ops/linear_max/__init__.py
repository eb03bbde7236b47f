from typing import NamedTuple

from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.projection import check_projection
from glat_fast.ops.backends import choose
from glat_fast.ops.linear_argmax import projected_max
from glat_fast.ops.linear_max import reference


class LinearMax(NamedTuple):
    log_prob: Tensor
    indices: Tensor


def linear_max(hidden: Tensor, weight: Tensor, bias: Tensor | None = None) -> LinearMax:
    """`linear_argmax`, with the winner's log-probability in fp32. It has no gradient."""
    backend = choose(check.device_of("hidden", hidden))
    dtype = check_projection(hidden, weight, bias, backend)
    if backend == "reference":
        return LinearMax(*reference.linear_max(hidden, weight, bias))
    return LinearMax(*projected_max(backend, hidden, weight, bias, dtype, normalise=True))
