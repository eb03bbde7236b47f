import torch
from torch import Tensor

from glat_fast.ops._common.checks import within
from glat_fast.ops._common.projection import widened


def replace_embeddings(
    hidden: Tensor, weight: Tensor, tokens: Tensor, mask: Tensor, scale: float
) -> Tensor:
    tokens = within("tokens", torch.where(mask, tokens, 0), 0, weight.shape[0] - 1)
    words = scale * widened(weight)[tokens]  # on a GPU, F.embedding faults at a width of 0
    return torch.where(mask[..., None], words.to(hidden.dtype), hidden)
