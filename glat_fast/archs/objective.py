"""What a training step asks of an architecture, and the sums that it gets back."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast import ops
from glat_fast.model.packing import PAD
from glat_fast.model.vocabulary import Projection


@dataclass(frozen=True)
class Objective:
    label_smoothing: float = 0.0
    # For an architecture that glances. Without a ratio there is no first pass.
    ratio: float | Tensor | None = 0.5
    distance: str = "hamming"
    count: str = "floor"
    reveal_next: bool = False
    share_dropout: bool = True
    # For CTC:
    bigram: bool = False
    ngram: bool = False  # with `bigram`: longer n-grams count too
    softmax_pieces: Tensor | None = None  # if given, the softmax covers these and the batch's own
    # For a loss that changes in the course of a run:
    step: int = 0
    fraction_done: float = 1.0


class Counts(NamedTuple):
    """Of a first pass."""

    positions: Tensor
    right: Tensor
    revealed: Tensor


class Sums(NamedTuple):
    """The trainer adds these up over batches and ranks."""

    loss: Tensor
    scored: Tensor  # the target tokens that the loss covers
    positions: Tensor
    right: Tensor
    revealed: Tensor

    @classmethod
    def of(cls, loss: Tensor, scored: Tensor, counts: Counts | None = None) -> "Sums":
        zero = torch.zeros_like(scored)
        return cls(loss, scored, *(counts or Counts(zero, zero, zero)))


def cross_entropy(
    hidden: Tensor, words: Projection, labels: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The sum over the labels that are not padding, and their number."""
    loss = ops.linear_cross_entropy(
        hidden,
        words.weight,
        labels,
        bias=words.bias,
        ignore_index=PAD,
        label_smoothing=smoothing,
        reduction="sum",
    )
    return loss, (labels != PAD).sum()
