import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.lattice import Lattice, before
from glat_fast.ops._common.projection import widened
from glat_fast.ops.ctc_loss.reference import ctc_loss


def linear_ctc_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lattice: Lattice,
    smoothing: float,
    forced: Tensor | None,
) -> Tensor:
    """Each row's loss."""
    live = before(lattice.input_lengths, hidden.shape[1])
    hidden = torch.where(live[..., None], hidden, 0)
    log_probs = widened(F.linear(hidden, weight, bias)).log_softmax(2)
    loss = ctc_loss(log_probs, lattice, forced)
    if not smoothing:
        return loss
    uniform = -torch.where(live, log_probs.mean(2), 0).sum(1)
    return torch.where(loss == torch.inf, loss, (1 - smoothing) * loss + smoothing * uniform)
