import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.lattice import REDUCTIONS
from glat_fast.ops._common.projection import as_rows, check_projection
from glat_fast.ops._common.softmax_loss import Sparse, softmax_loss
from glat_fast.ops.backends import choose
from glat_fast.ops.linear_cross_entropy import reference


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    *,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """`F.cross_entropy` on `F.linear(hidden, weight, bias)`, without ever holding all the logits.

    `hidden` is [..., D], `weight` [V, D] and `target` [...]. A mean over no labels is 0.
    """
    device = check.device_of("hidden", hidden)
    backend = choose(device)
    dtype = check_projection(hidden, weight, bias, backend)
    target = check.ids("target", target, hidden.shape[:-1], device)
    smoothing = check.number("label_smoothing", label_smoothing, 0, 1)
    check.choice("reduction", reduction, REDUCTIONS)
    live = target != check.integer("ignore_index", ignore_index)
    if backend == "reference":
        return reference.linear_cross_entropy(
            hidden, weight, bias, target, live, smoothing, reduction
        )

    live = live.flatten()
    weights = None if reduction == "none" else live.to(torch.float32)
    if weights is not None and reduction == "mean":
        weights = weights / live.sum().clamp(min=1)
    sparse = Sparse(target.view(-1, 1), None, None, live, smoothing)
    loss = softmax_loss(backend, as_rows(hidden), weight, bias, dtype, sparse, weights)
    return loss.view(target.shape) if reduction == "none" else loss
