from typing import Any

from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.checks import not_probabilities


def ctc_beam_search(
    log_prob: Tensor, indices: Tensor | None, lengths: Tensor | None, *rest: Any
) -> None:
    not_probabilities("log_prob", log_prob, lengths)
    _C.ctc_beam_search(log_prob, indices, lengths, *rest)
