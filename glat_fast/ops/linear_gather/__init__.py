import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.frames import Wanted, from_hidden
from glat_fast.ops._common.projection import check_projection
from glat_fast.ops.backends import choose


def linear_gather(
    hidden: Tensor, weight: Tensor, ids: Tensor, bias: Tensor | None = None
) -> Tensor:
    """[B, S, L]: the log-probability of `ids` [B, S] at each position of `hidden` [B, L, D].

    That is `dag_loss`'s `match`. It has gradients, and never holds all the logits.
    """
    device = check.device_of("hidden", hidden)
    backend = choose(device)
    dtype = check_projection(hidden, weight, bias, backend, dims=3)
    ids = check.ids("ids", ids, (hidden.shape[0], None), device)
    check.positions("ids", ids.shape[1])
    wanted = Wanted(ids, ids.new_ones(hidden.shape[:2], dtype=torch.bool), -1)
    picked = from_hidden(backend, hidden, weight, bias, dtype, wanted).picked
    return picked.mT.clone(memory_format=torch.contiguous_format)
