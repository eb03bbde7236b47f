"""Counter-based random keys: a hash of the seed, the row and the column.

Every backend computes the same 32-bit keys, in any order. The hash is a bijection of the column, so
a row's keys are distinct. kernels/cpu/random.h and _triton.py hold the other two copies.
"""

import torch
from torch import Tensor

_WORD = 0xFFFFFFFF
_STRIDE = 0x9E3779B9  # 2^32 over the golden ratio


def _mix(x: Tensor) -> Tensor:
    """MurmurHash3's finaliser, on 32-bit words held in int64."""
    x = x & _WORD
    x = (x ^ (x >> 16)) * 0x85EBCA6B & _WORD
    x = (x ^ (x >> 13)) * 0xC2B2AE35 & _WORD
    return x ^ (x >> 16)


def keys(seed: Tensor | int, rows: int, columns: int, device: torch.device) -> Tensor:
    seed = torch.as_tensor(seed, device=device)
    start = _mix(_mix((seed & _WORD) + _STRIDE) ^ (seed >> 32))
    row_keys = _mix(start + torch.arange(rows, device=device) * _STRIDE)
    return _mix(row_keys[:, None] + torch.arange(columns, device=device) * _STRIDE)


def draw_seed(device: torch.device) -> Tensor:
    """A seed from torch's generator. It stays on the device, so a replayed graph draws anew."""
    return torch.randint(2**62, (), device=device)


def dropout(x: Tensor, rate: float, seed: Tensor | None) -> Tensor:
    """The reference for the fused kernels' dropout, on [rows, columns]."""
    if seed is None:
        return x
    cut = (
        torch.tensor(rate, dtype=torch.float32) * 2**24
    ).long()  # rounded as the kernels round it
    dropped = keys(seed, x.shape[0], x.shape[1], x.device) >> 8 < cut
    return torch.where(dropped, 0, x / (1 - rate))
