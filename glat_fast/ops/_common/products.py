"""The matrix products around a chunk of logits, which both backends leave to torch."""

import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common import memory


class Products:
    """Every product names its output, which also keeps autocast out of it."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        rows: int,
        limit: int,
        overlap: bool = False,
    ) -> None:
        """`parts` of equal height, about `limit` at most, cover `rows` rows.

        With `overlap`, each starts on the last row of the one before it.
        """
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        step = -(-rows // -(-rows // limit))
        self.parts = [slice(max(top - overlap, 0), top + step) for top in range(0, rows, step)]
        self.height = step + overlap
        self.buffer = self.new_buffer()

    def new_buffer(self) -> Tensor:
        # Rows that start on a cache line, whatever the vocabulary; oneDNN wants a dense matrix.
        weight, vocab = self.weight, len(self.weight)
        dense = weight.is_cpu and weight.dtype != torch.float32
        stride = vocab if dense else -(-vocab // 64) * 64
        return memory.empty(weight, (self.height, stride), weight.dtype)[:, :vocab]

    def logits(self, x: Tensor) -> Tensor:
        out = self.buffer[: len(x)]
        if self.bias is None:
            return torch.mm(x, self.weight.T, out=out)
        return torch.addmm(self.bias, x, self.weight.T, out=out)

    def backward(
        self, grad: Tensor, x: Tensor, grad_x: Tensor, grad_weight: Tensor, grad_bias: Tensor
    ) -> None:
        """From the logits' gradient, add the chunk's share to each fp32 gradient that is not empty.

        `grad_weight` may be that of the weight's last rows alone.
        """
        if grad_x.numel():
            _add_product(grad_x, grad, self.weight)
        if grad_weight.numel():
            _add_product(grad_weight, grad.T[-len(grad_weight) :], x)
        if grad_bias.numel():
            grad_bias += grad.sum(0, dtype=torch.float32)


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    if a.dtype == torch.float32:
        total.addmm_(a, b)
    elif a.is_cuda:
        torch.addmm(total, a, b, out_dtype=torch.float32, out=total)
    else:
        # A CPU's product comes out in half precision. Slices keep that copy in the cache.
        buffer = torch.empty_like(total[:2048], dtype=a.dtype)
        for part, left in zip(total.split(2048), a.split(2048), strict=True):
            _C.accumulate(torch.mm(left, b, out=buffer[: len(part)]), part)
