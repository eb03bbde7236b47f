from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.launch import pointer_and_value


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
    ratios = pointer_and_value(ratio, float, target.device)
    _C.glance_sample(pred, target, given, pad_id, *ratios, count, int(seed), mask, distance)
