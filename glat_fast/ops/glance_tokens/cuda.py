from typing import Any

from torch import Tensor

from glat_fast import _cuda
from glat_fast.ops._common.launch import stream_of
from glat_fast.ops.glance_sample.cuda import packed_draw


def glance_tokens(inputs: Tensor, tokens: Tensor, *rest: Any) -> None:
    draw, outputs = rest[:-4], rest[-4:]
    _cuda.glance_tokens(stream_of(inputs), packed_draw(*draw), inputs, tokens, *outputs)
