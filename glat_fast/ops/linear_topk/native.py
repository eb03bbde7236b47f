import torch
from torch import Tensor

from glat_fast.ops.linear_argmax.native import fold_tiles


def row_topk(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, k: int, best: Tensor, index: Tensor
) -> None:
    index.fill_(0 if k == 1 else torch.iinfo(torch.int64).max)  # an empty place loses every tie
    total = best.new_zeros(len(best))
    fold_tiles(hidden, weight, bias, best, index, total)
    best.sub_(best[:, :1].clone()).sub_(total.log_()[:, None])
