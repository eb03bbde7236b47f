from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_collapse import reference


class Collapsed(NamedTuple):
    tokens: Tensor
    lengths: Tensor


def ctc_collapse(
    tokens: Tensor, lengths: Tensor | None = None, *, blank: int, pad_id: int
) -> Collapsed:
    """Merge repeats, then drop `blank` and `pad_id`, in the first `lengths` [B] of `tokens` [B, T].

    Returns:
        tokens [B, T], padded on the right with `pad_id`, and lengths [B].
    """
    device = check.device_of("tokens", tokens)
    backend = choose(device, "ctc_collapse")
    tokens = check.ids("tokens", tokens, 2, device)
    if lengths is not None:
        lengths = check.ids("lengths", lengths, (tokens.shape[0],), device)
    blank, pad_id = check.integer("blank", blank), check.integer("pad_id", pad_id)
    if backend == "reference":
        return Collapsed(*reference.ctc_collapse(tokens, lengths, blank, pad_id))
    return Collapsed(*_ctc_collapse(backend, tokens, lengths, blank, pad_id))


@kernel
def _ctc_collapse(
    tokens: Tensor, lengths: Tensor | None, blank: int, pad_id: int
) -> tuple[Tensor, Tensor]:
    sizes = tokens.new_empty(tokens.shape[0]) if lengths is None else torch.empty_like(lengths)
    return torch.empty_like(tokens), sizes
