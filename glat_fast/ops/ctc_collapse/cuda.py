from typing import Any

from torch import Tensor

from glat_fast import _cuda
from glat_fast.ops._common.launch import stream_of


def ctc_collapse(tokens: Tensor, *rest: Any) -> None:
    _cuda.ctc_collapse(stream_of(tokens), tokens, *rest)
