"""Products in int8, for translating on a CPU. They take contiguous fp32, and have no gradient."""

import torch
from torch import Tensor

from glat_fast.ops.nn.add_norm.reference import EPSILON
from glat_fast.ops.nn.feed_forward.activations import number
from glat_fast.ops.nn.int8.backend import kernels
from glat_fast.ops.nn.int8.layout import Packed, PackedScreen, Shortlist, Words
from glat_fast.ops.nn.screen import CANDIDATES


def linear(x: Tensor, weight: Packed, out: Tensor) -> Tensor:
    kernels().int8_layer(x, None, weight, 0, False, None, None, True, EPSILON, out)
    return out


def branch_norm_(
    x: Tensor,
    first: Packed | None,
    last: Packed,
    stream: Tensor,
    norm: Tensor,
    out: Tensor | None = None,
    *,
    activation: str = "relu",
    gated: bool = False,
    centred: bool = True,
    epsilon: float = EPSILON,
) -> None:
    """Add `last(x)` or `last(activation(first(x)))` to `stream`, and write the sum's norm.

    The norm goes to `out`, or else overwrites `x`. `norm` [2, D] holds the gain and the shift. The
    options are those of `feed_forward` and `add_norm`.
    """
    branch = x, first, last, number(activation), gated
    kernels().int8_layer(*branch, stream, norm, centred, epsilon, x if out is None else out)


def argmax(hidden: Tensor, words: Words, shortlist: Shortlist | None = None) -> Tensor:
    """Each frame's best word, of those that are open to it."""
    index = hidden.new_empty((len(hidden), 1), dtype=torch.int64)
    kernels().int8_words(hidden, *words, *shortlist or (None,) * 4, index, None)
    return index[:, 0]


def topk(
    hidden: Tensor, words: Words, k: int, shortlist: Shortlist | None = None
) -> tuple[Tensor, Tensor]:
    """As `ops.linear_topk`, over the words that are open. If too few are, the rest is -inf."""
    log_probs = hidden.new_empty((len(hidden), k))
    index = torch.empty_like(log_probs, dtype=torch.int64)
    kernels().int8_words(hidden, *words, *shortlist or (None,) * 4, index, log_probs)
    return log_probs, index


def screened(
    hidden: Tensor, words: Words, screen: PackedScreen, scoring: bool, count: int = CANDIDATES
) -> tuple[Tensor | None, Tensor]:
    """As `screened_argmax`, after each id's log-probability among all the words if `scoring`."""
    log_probs, rivals = (x[:, 0] for x in topk(hidden, words, 1)) if scoring else (None, None)
    index = hidden.new_empty(len(hidden), dtype=torch.int64)
    kernels().int8_screen(hidden, words, *screen, count, index, rivals, log_probs)
    return log_probs, index
