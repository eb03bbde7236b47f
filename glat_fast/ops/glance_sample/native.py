from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.checks import number


def glance_sample(
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
    mask: Tensor,
    distance: Tensor,
) -> None:
    if not isinstance(ratio, float):
        ratio = number("ratio", ratio.item(), low=0)
    _C.glance_sample(pred, target, given, pad_id, ratio, count, int(seed), mask, distance)
