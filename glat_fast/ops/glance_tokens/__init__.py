from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import choose
from glat_fast.ops.glance_sample import check_draw
from glat_fast.ops.glance_tokens import reference


class GlancedTokens(NamedTuple):
    inputs: Tensor
    target: Tensor
    mask: Tensor
    distance: Tensor


def glance_tokens(
    inputs: Tensor,
    pred: Tensor,
    target: Tensor,
    ratio: float | Tensor,
    *,
    pad_id: int,
    reveal: Tensor | None = None,
    count: str = "floor",
    seed: int | Tensor | None = None,
    distance: Tensor | None = None,
) -> GlancedTokens:
    """Glancing on ids, as fairseq's models do it. The draw is that of `glance_sample`.

    Returns:
        inputs [B, T]: where drawn, the target's id, or that of `reveal` [B, T].
        target [B, T]: where drawn, `pad_id`.
        mask [B, T] and distance [B].
    """
    device = check.device_of("target", target)
    backend = choose(device, "glance_tokens")
    draw = check_draw(pred, target, ratio, pad_id, count, seed, distance, device)
    inputs = check.ids("inputs", inputs, target.shape, device)
    tokens = draw[1] if reveal is None else check.ids("reveal", reveal, target.shape, device)
    if backend == "reference":
        return GlancedTokens(*reference.glance_tokens(inputs, tokens, draw))
    return GlancedTokens(*_glance_tokens(backend, inputs, tokens, *draw))


@kernel
def _glance_tokens(
    inputs: Tensor,
    tokens: Tensor,
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (
        torch.empty_like(target),
        torch.empty_like(target),
        torch.empty_like(target, dtype=torch.bool),
        target.new_empty(target.shape[0]),
    )
