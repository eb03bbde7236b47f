import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.checks import within
from glat_fast.ops._common.projection import widened


def replace_embeddings(
    hidden: Tensor, weight: Tensor, tokens: Tensor, mask: Tensor, scale: float
) -> Tensor:
    tokens = within("tokens", torch.where(mask, tokens, 0), 0, weight.shape[0] - 1)
    words = scale * F.embedding(tokens, widened(weight))
    return torch.where(mask[..., None], words.to(hidden.dtype), hidden)
