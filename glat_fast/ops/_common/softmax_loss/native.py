import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.products import Products

CHUNK_ELEMENTS = 1 << 21  # fits the last-level cache
ROWS_PER_WIDTH = 2  # with fewer rows, reading the weight and its gradient costs more than the sums


def chunked_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    needs: list[bool],
    weights: Tensor | None,
    ids: Tensor,
    shares: Tensor | None,
    anchors: Tensor | None,
    live: Tensor,
    smoothing: float,
    loss: Tensor,
    grad_hidden: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
) -> None:
    members = live.nonzero().flatten()  # padding never reaches a product
    if len(members) == 0:
        return
    vocab, width = weight.shape
    limit = max(CHUNK_ELEMENTS // vocab, min(ROWS_PER_WIDTH * width, 1024))
    products = Products(weight, bias, dtype, len(members), limit)
    for chunk in members.split(products.height):
        x = hidden.detach().index_select(0, chunk).to(dtype)
        logits = products.logits(x)
        _C.softmax_loss(logits, chunk, ids, shares, anchors, weights, smoothing, loss)
        grad_x = torch.zeros_like(x, dtype=torch.float32) if needs[0] else grad_hidden
        products.backward(logits, x, grad_x, grad_weight, grad_bias)
        if needs[0]:
            grad_hidden.index_copy_(0, chunk, grad_x)
