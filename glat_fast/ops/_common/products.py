"""The matrix products around a chunk of logits, which both backends leave to torch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common import memory

ALIGNMENT = 64  # of a row of logits, in elements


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
        padded: bool = False,
    ) -> None:
        """`parts` of equal height, about `limit` at most, cover `rows` rows.

        With `overlap`, each starts on the last row of the one before it. If `padded`, the
        products have words of zeros after the vocabulary: cuBLAS is far slower at an odd size.
        """
        self.vocab, self.padded = len(weight), padded
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)
        if padded and (more := -self.vocab % ALIGNMENT):
            self.weight = F.pad(self.weight, (0, 0, 0, more))
            self.bias = None if self.bias is None else F.pad(self.bias, (0, more))
        step = -(-rows // -(-rows // limit))
        self.parts = [slice(max(top - overlap, 0), top + step) for top in range(0, rows, step)]
        self.height = step + overlap
        self.buffer = self.new_buffer()

    def new_buffer(self) -> Tensor:
        # Rows that start on a cache line, whatever the vocabulary; oneDNN wants a dense matrix.
        weight, words = self.weight, len(self.weight)
        dense = weight.is_cpu and weight.dtype != torch.float32
        stride = words if dense else words + -words % ALIGNMENT
        buffer = memory.empty(weight, (self.height, stride), weight.dtype)
        if words > self.vocab:  # a gradient's padding goes into a product
            buffer[:, self.vocab :] = 0
        return buffer[:, : self.vocab]

    def logits(self, x: Tensor) -> Tensor:
        out = self.buffer[: len(x)]
        if self.bias is None:
            torch.mm(x, self.weight.T, out=self._with_padding(out))
        else:
            torch.addmm(self.bias, x, self.weight.T, out=self._with_padding(out))
        return out

    def backward(
        self, grad: Tensor, x: Tensor, grad_x: Tensor, grad_weight: Tensor, grad_bias: Tensor
    ) -> None:
        """From the logits' gradient, add the chunk's share to each fp32 gradient that is not empty.

        `grad_weight` may be that of the weight's last rows alone.
        """
        if grad_x.numel():
            _add_product(grad_x, self._with_padding(grad), self.weight)
        if grad_weight.numel():
            by_word, count = grad.T[-len(grad_weight) :], len(grad_weight)
            aligned = count - count % ALIGNMENT if self.padded else count
            for start, end in ((0, aligned), (aligned, count)):
                if start < end:
                    _add_product(grad_weight[start:end], by_word[start:end], x)
        if grad_bias.numel():
            grad_bias += grad.sum(0, dtype=torch.float32)

    def _with_padding(self, rows: Tensor) -> Tensor:
        return rows.as_strided((len(rows), len(self.weight)), rows.stride())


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
