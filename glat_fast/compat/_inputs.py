"""The looser arguments that other libraries take, in the form that our ops do."""

from collections.abc import Sequence

import torch
from torch import Tensor

from glat_fast.ops.nn import checks as check

Lengths = Tensor | Sequence[int]


def scores_of(name: str, value: Tensor) -> Tensor:
    check.device_of(name, value)
    if value.ndim != 3:
        raise ValueError(f"{name} must have 3 dimensions, not shape {list(value.shape)}")
    return value.float() if value.dtype == torch.float64 else value


def lengths_on(lengths: Lengths, device: torch.device) -> Tensor:
    return torch.as_tensor(lengths, device=device, dtype=None if len(lengths) else torch.int64)


def padded_targets(targets: Tensor, lengths: Tensor) -> Tensor:
    """[B, S] on the device of `lengths`, from padded targets or from those laid end to end."""
    check.device_of("targets", targets)
    targets = targets.to(lengths.device)
    if targets.ndim != 1:
        return targets
    sizes = lengths.tolist()
    if sum(sizes) != len(targets) or min(sizes, default=0) < 0:
        raise ValueError(f"targets has {len(targets)} ids, but target_lengths is {sizes}")
    real = torch.arange(max(sizes, default=0), device=lengths.device) < lengths[:, None]
    return targets.new_zeros(real.shape).masked_scatter_(real, targets)
