from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.lattice import check_lattice, check_pad_id
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_align import reference


class Alignment(NamedTuple):
    labels: Tensor
    states: Tensor
    score: Tensor
    feasible: Tensor
    next_labels: Tensor


def ctc_align(
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    *,
    blank: int,
    pad_id: int,
) -> Alignment:
    """The best CTC path of `targets` [B, S] under `scores` [B, T, V], which may be raw logits.

    Returns:
        labels [B, T]: each frame's id, or `pad_id` past the row's length and in an infeasible row.
        states [B, T]: 2i + 1 on target i, even on a blank, and -1 where labels has `pad_id`.
        score [B] and feasible [B].
        next_labels [B, T]: as labels, but a blank frame has the next target (the last at the end).
    """
    device = check.device_of("scores", scores)
    backend = choose(device, "ctc_align")
    scores = check.floats("scores", scores, 3, device, backend).detach()
    lattice = check_lattice(
        "scores", scores, scores.shape[2], targets, input_lengths, target_lengths, blank
    )
    pad_id = check_pad_id(pad_id, lattice)
    if backend == "reference":
        return Alignment(*reference.ctc_align(scores, lattice, pad_id))
    return Alignment(*best_path(backend, scores, *lattice, False, pad_id))


@kernel
def best_path(
    scores: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int,
    vocab: int,
    compact: bool,
    pad_id: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """With `compact`, the scores are those of `compact_scores`."""
    batch, frames = scores.shape[:2]
    return (
        targets.new_empty((batch, frames)),
        targets.new_empty((batch, frames)),
        targets.new_empty(batch, dtype=torch.float32),
        targets.new_empty(batch, dtype=torch.bool),
        targets.new_empty((batch, frames)),
    )
