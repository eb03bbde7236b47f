import torch
from torch import Tensor

from glat_fast.ops._common.checks import within
from glat_fast.ops._common.lattice import before


def ctc_collapse(
    tokens: Tensor, lengths: Tensor | None, blank: int, pad_id: int
) -> tuple[Tensor, Tensor]:
    frames = tokens.shape[1]
    keep = (tokens != blank) & (tokens != pad_id)
    keep[:, 1:] &= tokens[:, 1:] != tokens[:, :-1]
    if lengths is not None:
        keep &= before(within("lengths", lengths, 0, frames), frames)
    kept_first = (~keep).int().argsort(dim=1, stable=True)
    return torch.where(keep, tokens, pad_id).gather(1, kept_first), keep.sum(1)
