from typing import Any

from torch import Tensor

from glat_fast import _cuda
from glat_fast.ops._common.launch import pointer_and_value, stream_of


def packed_draw(
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
) -> tuple:
    device = target.device
    ratios, seeds = pointer_and_value(ratio, float, device), pointer_and_value(seed, int, device)
    return pred, target, given, pad_id, *ratios, count, *seeds


def glance_sample(*args: Any) -> None:
    *draw, mask, distance = args
    _cuda.glance_sample(stream_of(mask), packed_draw(*draw), mask, distance)
