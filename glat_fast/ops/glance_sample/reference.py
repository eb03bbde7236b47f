import torch
from torch import Tensor

from glat_fast.ops._common.checks import within
from glat_fast.ops._common.random import keys

COUNTS = ("floor", "round", "bernoulli")


def glance_sample(
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
) -> tuple[Tensor, Tensor]:
    real = target != pad_id
    errors = (real & (pred != target)).sum(1)
    distance = errors if given is None else within("distance", given, 0, 2**63 - 1)
    ratio = torch.as_tensor(ratio, dtype=torch.float32, device=target.device)
    ratio = within("ratio", ratio, 0, torch.tensor(3e38))
    size = real.sum(1, keepdim=True)
    wanted = torch.minimum((ratio * distance.float())[:, None], size)
    key = torch.where(real, keys(seed, target.shape[0], target.shape[1], target.device), 2**32)
    if COUNTS[count] == "bernoulli":
        return key < (wanted * 2**32).long() // size.clamp(min=1), distance
    drawn = ((2 * wanted).long() + 1) // 2 if COUNTS[count] == "round" else wanted.long()
    return key.argsort(1).argsort(1) < drawn, distance
