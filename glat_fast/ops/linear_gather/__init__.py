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

    That is `dag_loss`'s `match`. It has gradients, and never holds all the logits. An id
    of -100 is padding, and gives 0.
    """
    device = check.device_of("hidden", hidden)
    backend = choose(device)
    dtype = check_projection(hidden, weight, bias, backend, dims=3)
    ids = check.ids("ids", ids, (hidden.shape[0], None), device)
    check.positions("ids", ids.shape[1])
    padding = ids == check.PADDING
    wanted = Wanted(
        ids.masked_fill(padding, 0), ids.new_ones(hidden.shape[:2], dtype=torch.bool), -1
    )
    picked = from_hidden(backend, hidden, weight, bias, dtype, wanted).picked
    return picked.masked_fill(padding[:, None], 0).mT.clone(memory_format=torch.contiguous_format)
