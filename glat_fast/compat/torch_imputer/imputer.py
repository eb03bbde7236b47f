"""The interface of torch_imputer, on a CPU or a GPU, with nothing compiled at import.

Scores are time first, (T, B, V). Targets are padded [B, S], or laid end to end.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast import ops
from glat_fast.compat._inputs import Lengths, lengths_on, padded_targets, scores_of

__all__ = ["ImputerLoss", "best_alignment", "ctc_decode", "imputer_loss"]


def best_alignment(
    log_prob: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> list[list[int]]:
    """Each row's CTC state on each of its frames. `log_prob` may be raw logits.

    An infeasible row stays on its last target, whatever `zero_infinity` is.
    """
    scores, targets, frames, sizes = _lattice(log_prob, targets, input_lengths, target_lengths)
    path = ops.ctc_align(scores, targets, frames, sizes, blank=blank, pad_id=-1)
    states = torch.where(path.feasible[:, None], path.states, (2 * sizes[:, None] - 1).clamp(min=0))
    return [row[:count] for row, count in zip(states.tolist(), frames.tolist(), strict=True)]


def imputer_loss(
    log_prob: Tensor,
    targets: Tensor,
    force_emits: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """CTC over the paths that are in state `force_emits[b, t]` wherever that is not -1."""
    forced = torch.as_tensor(force_emits, device=log_prob.device)
    loss = ops.ctc_loss(
        *_lattice(log_prob, targets, input_lengths, target_lengths),
        blank=blank,
        reduction=reduction,
        zero_infinity=zero_infinity,
        force_states=F.pad(forced, (0, len(log_prob) - forced.shape[-1]), value=-1),
    )
    return loss.to(torch.promote_types(loss.dtype, log_prob.dtype))


class ImputerLoss(nn.Module):
    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__()
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity

    def forward(
        self,
        log_prob: Tensor,
        targets: Tensor,
        force_emits: Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
    ) -> Tensor:
        options = self.blank, self.reduction, self.zero_infinity
        return imputer_loss(log_prob, targets, force_emits, input_lengths, target_lengths, *options)


def ctc_decode(seq: Iterable[Any], blank: Any = 0) -> list[Any]:
    """Merge repeats, then drop blanks."""
    return [token for token, _ in itertools.groupby(seq) if token != blank]


def _lattice(
    log_prob: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    scores = scores_of("log_prob", log_prob).transpose(0, 1)
    frames, sizes = (lengths_on(x, scores.device) for x in (input_lengths, target_lengths))
    return scores, padded_targets(targets, sizes), frames, sizes
