from typing import Any

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.autograd import Gradients, first_order
from glat_fast.ops._common.frames import Frames, Wanted, from_scores
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.lattice import Lattice, check_lattice
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_bigram_loss import reference


def ctc_bigram_loss(
    log_prob: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, *, blank: int
) -> Tensor:
    """1 less the batch's F1 between the expected bigrams of CTC's output and those of `targets`.

    `log_prob` [B, T, V] is normalised, and `targets` is [B, S]. The loss is from Shao and Feng
    (NeurIPS 2022, arXiv 2210.03953).
    """
    device = check.device_of("log_prob", log_prob)
    backend = choose(device)
    check.floats("log_prob", log_prob, 3, device, backend)
    lattice = check_lattice(
        "log_prob", log_prob, log_prob.shape[2], targets, input_lengths, target_lengths, blank
    )
    wanted = Wanted.of(lattice, log_prob.shape[1])
    return bigram_loss(backend, from_scores(backend, log_prob, wanted, normalise=False), lattice)


def bigram_loss(backend: str, frames: Frames, lattice: Lattice) -> Tensor:
    """From the gathered scores on."""
    if backend == "reference":
        return reference.bigram_loss(*frames, lattice)
    return _BigramLoss.apply(*frames, lattice, backend)


class _BigramLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, picked: Tensor, repeats: Tensor, lattice: Lattice, backend: str
    ) -> Tensor:
        sums, by_picked, by_size = _bigram_match(backend, picked, repeats, *lattice)
        match, size = sums.sum(1).unbind()
        size = torch.where(size == 0, torch.inf, size)  # which gives no gradient
        overlap = 2 * match / size
        ctx.save_for_backward(picked, repeats, by_picked, by_size, overlap, size)
        return torch.where(size == torch.inf, 0, 1 - overlap)

    @staticmethod
    @first_order
    def backward(ctx: Any, saved: tuple, grad: Tensor) -> Gradients:
        _, _, match_by_picked, size_slopes, overlap, size = saved
        share = grad / size
        by_picked = match_by_picked * (-2 * share)
        by_blank, by_repeats = (size_slopes * (overlap * share)).unbind()
        by_picked[..., 0] += by_blank
        return by_picked, by_repeats, None, None


@kernel
def _bigram_match(
    picked: Tensor,
    repeats: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    vocab: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """One scan over the frames, and one back.

    Returns:
        [2, B]: each row's match, and its size.
        [B, T, S + 1]: the match's gradient by `picked`.
        [2, B, T]: the size's gradient by the blank's log-probability, and by `repeats`.
    """
    batch, frames, _ = picked.shape
    return (
        picked.new_empty((2, batch)),
        picked.new_empty(picked.shape),
        picked.new_empty((2, batch, frames)),
    )
