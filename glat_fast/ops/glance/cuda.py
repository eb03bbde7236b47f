from typing import Any

from torch import Tensor

from glat_fast import _cuda
from glat_fast.ops._common.launch import stream_of
from glat_fast.ops.glance_sample.cuda import packed_draw


def glance(hidden: Tensor, weight: Tensor, tokens: Tensor, scale: float, *rest: Any) -> None:
    draw, outputs = rest[:-3], rest[-3:]
    _cuda.glance(stream_of(hidden), packed_draw(*draw), hidden, weight, tokens, scale, *outputs)
