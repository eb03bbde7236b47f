import torch
from torch import Tensor

from glat_fast.ops._common.checks import within


def edit_distance(a: Tensor, b: Tensor, a_lengths: Tensor, b_lengths: Tensor, lcs: bool) -> Tensor:
    """If a substitution costs 2, the distance is both lengths less twice the common subsequence."""
    n, m = (
        within("a_lengths", a_lengths, 0, a.shape[1]),
        within("b_lengths", b_lengths, 0, b.shape[1]),
    )
    steps = torch.arange(b.shape[1] + 1, device=a.device)
    row = steps.expand(a.shape[0], -1)
    for i in range(a.shape[1]):
        substituted = row[:, :-1] + (a[:, i, None] != b) * (2 if lcs else 1)
        new = torch.cat([row[:, :1] + 1, torch.minimum(row[:, 1:] + 1, substituted)], 1)
        inserted = (new - steps).cummin(1).values + steps
        row = torch.where(i < n[:, None], inserted, row)
    distance = row.gather(1, m.clamp(0, b.shape[1])[:, None])[:, 0]
    return torch.maximum(n, m) - (n + m - distance) // 2 if lcs else distance
