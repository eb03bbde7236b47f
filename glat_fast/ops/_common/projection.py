"""What the linear_* ops share: their arguments, and the type that they multiply in."""

import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common import checks as check

CPU_HAS_BF16 = _C.has_bf16()


def autocast_dtype(like: Tensor) -> torch.dtype | None:
    """The type that autocast would multiply `like` in, if it is on."""
    kind = like.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind) and like.dtype != torch.float64:
        return torch.get_autocast_dtype(kind)
    return None


def check_projection(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, backend: str, dims: int | None = None
) -> torch.dtype:
    """Check the arguments of F.linear, and return the type that kernels should multiply in."""
    device = hidden.device
    check.floats("hidden", hidden, dims or max(hidden.ndim, 1), device, backend)
    check.floats("weight", weight, (None, hidden.shape[-1]), device, backend)
    if weight.shape[0] == 0 or weight.shape[1] == 0:
        raise ValueError(f"weight must not be empty, but has shape {list(weight.shape)}")
    if bias is not None:
        check.floats("bias", bias, weight.shape[:1], device, backend)
    if autocast_dtype(hidden) is None:
        for name, other in (("weight", weight), ("bias", bias)):
            if other is not None and other.dtype != hidden.dtype:
                raise TypeError(f"{name} is {other.dtype}, but hidden is {hidden.dtype}")
    return product_dtype(hidden, backend)


def product_dtype(hidden: Tensor, backend: str) -> torch.dtype:
    dtype = autocast_dtype(hidden) or hidden.dtype
    # A CPU that emulates half precision is both faster and more exact in fp32.
    if hidden.is_cpu and backend == "native" and not (dtype == torch.bfloat16 and CPU_HAS_BF16):
        return torch.float32
    return dtype


def widened(x: Tensor) -> Tensor:
    """In fp32, unless it is in fp64."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def as_rows(x: Tensor) -> Tensor:
    """[..., D] as [N, D] with contiguous rows, copied only if need be."""
    x = x.flatten(0, -2) if x.ndim > 1 else x[None]
    return x if x.stride(1) == 1 else x.contiguous()
