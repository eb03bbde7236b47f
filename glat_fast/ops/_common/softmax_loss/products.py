"""The matrix products around a chunk of logits, which both backends leave to torch."""

import torch
from torch import Tensor

from glat_fast.ops._common import memory


class Products:
    """Every product names its output, which also keeps autocast out of it."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, rows: int, limit: int
    ) -> None:
        """Chunks of equal height, at most `limit`, will cover `rows` rows."""
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        self.height = -(-rows // -(-rows // limit))
        # Rows that start on a cache line, whatever the vocabulary; oneDNN wants a dense matrix.
        vocab = len(weight)
        dense = weight.is_cpu and dtype != torch.float32
        stride = vocab if dense else -(-vocab // 64) * 64
        self.buffer = memory.empty(weight, (self.height, stride), dtype)[:, :vocab]

    def logits(self, x: Tensor) -> Tensor:
        out = self.buffer[: len(x)]
        if self.bias is None:
            return torch.mm(x, self.weight.T, out=out)
        return torch.addmm(self.bias, x, self.weight.T, out=out)

    def backward(self, x: Tensor, grad_x: Tensor, grad_weight: Tensor, grad_bias: Tensor) -> None:
        """Add the chunk's share to each fp32 gradient that is not empty.

        The buffer holds the logits' gradient.
        """
        grad = self.buffer[: len(x)]
        if grad_x.numel():
            _add_product(grad_x, grad, self.weight)
        if grad_weight.numel():
            _add_product(grad_weight, grad.T, x)
        if grad_bias.numel():
            grad_bias += grad.sum(0, dtype=torch.float32)


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    if a.dtype == torch.float32:
        total.addmm_(a, b)
    elif a.is_cuda:
        torch.addmm(total, a, b, out_dtype=torch.float32, out=total)
    else:
        # A CPU's product comes out in half precision. Slices keep that copy in the cache.
        for part, left in zip(total.split(2048), a.split(2048), strict=True):
            part += torch.mm(left, b, out=torch.empty_like(part, dtype=a.dtype))
