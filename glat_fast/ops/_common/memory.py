"""Large outputs on a CPU, where faulting in their pages can cost more than computing them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from glat_fast import _C

# From this size on, glibc maps new pages for every allocation.
LARGE_BYTES = 32 << 20


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    out = like.new_empty(shape, dtype=dtype)
    real = not torch.compiler.is_compiling() and type(out) is Tensor
    if real and out.is_cpu and out.nbytes >= LARGE_BYTES:
        _C.prefer_huge_pages(out.data_ptr(), out.nbytes)
    return out


def zeros(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return empty(like, shape, dtype).zero_()
