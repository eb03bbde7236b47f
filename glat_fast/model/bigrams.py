"""The bigram loss for CTC (Shao and Feng, NeurIPS 2022, arXiv 2210.03953), in plain PyTorch.

It rewards each of the target's bigrams wherever the collapsed output has it, where CTC demands the
whole target in order. So a student loses little for a word order of its own.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from glat_fast import ops
from glat_fast.model.packing import Packing
from glat_fast.ops._common.lattice import before
from glat_fast.ops._common.projection import widened

# Probabilities stop at the exponential of this. Their products would otherwise be denormal numbers,
# which are slow to multiply on a CPU.
_LOG_FLOOR = -25.0


class Frames(NamedTuple):
    """All that CTC and the bigram loss read of each frame's distribution. Padding is 0."""

    log_probs: Tensor  # [B, T, 1 + S]: the blank's, and each target token's
    repeats: Tensor  # [B, T]: the probability that a frame writes the word that the last one wrote
    lengths: Tensor  # [B]


def frames(
    hidden: Tensor,
    rows: Packing,
    words: Tensor,
    blank: Tensor,
    bias: Tensor | None,
    targets: Tensor,
) -> Frames:
    """From packed states. `words` [V, D] and `blank` [1, D] are the output's rows.

    They come apart so that frozen `words` cost no gradient. `bias` is [V + 1].
    """
    ids = F.pad(targets.clamp(min=0), (1, 0), value=len(words))[rows.places // rows.longest]
    with torch.autocast(hidden.device.type, enabled=False):
        weights = words.to(hidden.dtype), blank.to(hidden.dtype)
        log_probs, repeats = _Softmax.apply(hidden, *weights, bias, ids)
    return Frames(rows.pad(log_probs), rows.pad(repeats * (rows.positions > 0)), rows.lengths)


def ctc_loss(scores: Frames, targets: Tensor, target_lengths: Tensor) -> Tensor:
    """The sum over the rows that have a path."""
    columns = 1 + (targets[:, :, None] == targets[:, None]).int().argmax(2)  # alike for like words
    lengths = scores.lengths, target_lengths
    return ops.ctc_loss(
        scores.log_probs, columns, *lengths, blank=0, reduction="sum", zero_infinity=True
    )


def bigram_loss(scores: Frames, targets: Tensor, target_lengths: Tensor) -> Tensor:
    """1 less the batch's F1 between the expected bigrams and the target's."""
    live = before(scores.lengths, scores.log_probs.shape[1])
    log_probs = scores.log_probs.clamp(min=_LOG_FLOOR)
    probs = log_probs.exp() * live[..., None]
    firsts, seconds = probs[..., 1:-1], probs[..., 2:]

    # between[b, j, i] is the probability that every frame between i and a later j is blank.
    through = log_probs[..., 0].cumsum(1)
    gaps = (through - log_probs[..., 0])[:, :, None] - through[:, None]
    between = gaps.clamp(_LOG_FLOOR, 0).exp().tril(-1)
    with torch.autocast(probs.device.type, enabled=False):
        expected = ((between @ firsts) * seconds).sum(1)
    merged = (firsts[:, :-1] * seconds[:, 1:]).sum(1)  # a word on two frames in a row is one word
    expected = expected - merged * (targets[:, :-1] == targets[:, 1:])

    real = before(target_lengths - 1, expected.shape[1])
    alike = targets[:, :, None] == targets[:, None]
    wanted = (alike[:, :-1, :-1] & alike[:, 1:, 1:] & real[:, None]).sum(2).clamp(min=1)
    matched = ((expected / wanted).clamp(max=1) * real).sum()
    written = scores.lengths - probs[..., 0].sum(1) - scores.repeats.sum(1)
    size = (written - 1).clamp(min=0).sum() + real.sum()
    return (size - 2 * matched) / size.clamp(min=1e-6)


class _Softmax(torch.autograd.Function):
    """Keeps one [N, V] tensor, and makes one more going back, where autograd would make a dozen.

    With r[n] the sum over words of p[n] p[n-1], and g the gradient of the loss by r or by log p:

        logits' gradient = p[n] (g_r[n] p[n-1] + g_r[n+1] p[n+1] - c[n]) + g_log_p[n], scattered
        c[n]             = g_r[n] r[n] + g_r[n+1] r[n+1] + the sum of g_log_p[n]
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, words: Tensor, blank: Tensor, bias: Tensor | None, ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight = torch.cat([words, blank])
        logits = widened(hidden @ weight.T)
        if bias is not None:
            logits += bias
        logits -= logits.amax(1, keepdim=True)
        picked = logits.gather(1, ids)
        totals = logits.clamp_(min=_LOG_FLOOR).exp_().sum(1, keepdim=True)
        probs = logits.div_(totals)
        repeats = F.pad((probs[1:, None, :-1] @ probs[:-1, None, :-1].mT).flatten(), (1, 0))
        ctx.save_for_backward(hidden, weight, ids, probs, repeats)
        return picked - totals.log(), repeats

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, by_log_probs: Tensor, by_repeats: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, ids, probs, repeats = ctx.saved_tensors
        shares = by_repeats * repeats
        centre = (shares + F.pad(shares[1:], (0, 1)) + by_log_probs.sum(1))[:, None]
        grad = (-centre).expand_as(probs).contiguous()
        grad[1:, :-1].addcmul_(probs[:-1, :-1], by_repeats[1:, None])
        grad[:-1, :-1].addcmul_(probs[1:, :-1], by_repeats[1:, None])
        grad.mul_(probs).scatter_add_(1, ids, by_log_probs)
        narrow, needs = grad.to(hidden.dtype), ctx.needs_input_grad
        return (
            narrow @ weight if needs[0] else None,
            narrow[:, :-1].T @ hidden if needs[1] else None,
            narrow[:, -1:].T @ hidden if needs[2] else None,
            grad.sum(0) if needs[3] else None,
            None,
        )
