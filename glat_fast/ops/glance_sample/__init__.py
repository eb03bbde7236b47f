from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel, traced
from glat_fast.ops._common.random import draw_seed
from glat_fast.ops.backends import choose
from glat_fast.ops.glance_sample import reference


class GlanceSample(NamedTuple):
    mask: Tensor
    distance: Tensor


def glance_sample(
    pred: Tensor,
    target: Tensor,
    ratio: float | Tensor,
    *,
    pad_id: int,
    count: str = "floor",
    seed: int | Tensor | None = None,
    distance: Tensor | None = None,
) -> GlanceSample:
    """Draw `ratio` x errors of each row's real positions, uniformly, right or wrong.

    Args:
        pred, target: ids [B, T]. A position whose target is `pad_id` is neither counted nor drawn.
        ratio: a number, a 0-d tensor, or [B] for one in each row.
        count: "floor", "round", or "bernoulli" to draw each position independently.
        seed: gives the same mask on every backend. By default torch's generator supplies it.
        distance: [B], to use in place of the Hamming distance.

    Returns:
        mask [B, T] and distance [B].
    """
    device = check.device_of("target", target)
    backend = choose(device, "glance_sample")
    draw = check_draw(pred, target, ratio, pad_id, count, seed, distance, device)
    if backend == "reference":
        return GlanceSample(*reference.glance_sample(*draw))
    return GlanceSample(*_glance_sample(backend, *draw))


def check_draw(
    pred: Tensor,
    target: Tensor,
    ratio: float | Tensor,
    pad_id: int,
    count: str,
    seed: int | Tensor | None,
    distance: Tensor | None,
    device: torch.device,
) -> tuple[Tensor, Tensor, Tensor | None, int, Tensor | float, int, Tensor | int]:
    """The arguments of a draw, as the kernels take them."""
    target = check.ids("target", target, 2, device)
    shape = target.shape
    check.positions("target", shape[1])
    pred = check.ids("pred", pred, shape, device)
    if distance is not None:
        distance = check.ids("distance", distance, shape[:1], device)
    rule = check.choice("count", count, reference.COUNTS)
    pad_id = check.integer("pad_id", pad_id)
    return pred, target, distance, pad_id, _ratio(ratio, target), rule, _seed(seed, device)


def _ratio(ratio: float | Tensor, target: Tensor) -> Tensor | float:
    """A tensor on the target's device comes out with a value for each row."""
    rows, device = target.shape[0], target.device
    if not isinstance(ratio, Tensor):
        ratio = check.number("ratio", ratio, low=0)
        return torch.ones(rows, device=device) * ratio if traced() else ratio
    if ratio.ndim == 0 and ratio.is_cpu and not target.is_cpu:
        return ratio.detach().float()
    if ratio.shape not in ((), (rows,)) or ratio.device != device:
        raise ValueError(
            f"ratio must be a number, a 0-d tensor on the CPU, or [] or [{rows}] on {device}"
        )
    return ratio.detach().float().expand(rows).contiguous()


def _seed(seed: int | Tensor | None, device: torch.device) -> Tensor | int:
    if seed is None:
        return draw_seed(device)
    if isinstance(seed, Tensor):
        if seed.numel() != 1:
            raise ValueError(f"seed must hold one number, not {seed.numel()}")
        return check.ids("seed", seed.reshape(()), 0, seed.device if seed.is_cpu else device)
    if isinstance(seed, int) and 2**63 <= seed < 2**64:  # as torch.seed() returns
        seed -= 2**64
    seed = check.integer("seed", seed)
    if traced():
        return torch.full((), seed, dtype=torch.int64, device=device)
    return seed


@kernel
def _glance_sample(
    pred: Tensor,
    target: Tensor,
    given: Tensor | None,
    pad_id: int,
    ratio: Tensor | float,
    count: int,
    seed: Tensor | int,
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(target, dtype=torch.bool), target.new_empty(target.shape[0])
