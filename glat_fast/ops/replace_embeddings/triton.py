import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.launch import hidden_gradient, sorted_words
from glat_fast.ops._common.triton import OPTIONS, nan

TILE = {"ROWS": 16, "COLUMNS": 128, **OPTIONS}


@triton.jit
def replace_rows(
    hidden_ptr, weight_ptr, tokens_ptr, out_ptr, rows, inside, drawn, scale, vocab, width,
    hidden_stride, weight_stride, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row reads either its hidden state or its word. An unknown id gives NaN."""
    tokens = tl.load(tokens_ptr + rows, mask=drawn, other=0)
    known = (tokens >= 0) & (tokens < vocab)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        fits = columns < width
        hidden = tl.load(
            hidden_ptr + rows[:, None] * hidden_stride + columns,
            mask=(inside & ~drawn)[:, None] & fits,
            other=0.0,
        )
        word = tl.load(
            weight_ptr + tokens[:, None] * weight_stride + columns,
            mask=(drawn & known)[:, None] & fits,
            other=0.0,
        )
        word = tl.where(known[:, None], word.to(tl.float32) * scale, nan())
        out = tl.where(drawn[:, None], word, hidden.to(tl.float32))
        tl.store(out_ptr + rows[:, None] * width + columns, out, mask=inside[:, None] & fits)


@triton.jit(do_not_specialize=["count", "vocab"])
def _replace_kernel(
    hidden_ptr, weight_ptr, tokens_ptr, mask_ptr, out_ptr, scale, count, vocab, width,
    hidden_stride, weight_stride, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    drawn = tl.load(mask_ptr + rows, mask=rows < count, other=0) != 0
    replace_rows(
        hidden_ptr, weight_ptr, tokens_ptr, out_ptr, rows, rows < count, drawn, scale, vocab, width,
        hidden_stride, weight_stride, COLUMNS,
    )  # fmt: skip


@triton.jit(do_not_specialize=["count", "vocab"])
def _word_gradient_kernel(
    grad_ptr, ids_ptr, order_ptr, out_ptr, scale, count, vocab, width, grad_stride,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The ids are sorted. The program at the start of each run sums it: no atomics, one order."""
    start = tl.program_id(0).to(tl.int64)
    word = tl.load(ids_ptr + start)
    previous = tl.load(ids_ptr + start - 1, mask=start > 0, other=-1)
    if (word >= 0) & (word < vocab) & (word != previous):
        columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        following = word
        while following == word:
            at = start + tl.arange(0, ROWS)
            same = tl.load(ids_ptr + at, mask=at < count, other=-1) == word
            rows = tl.load(order_ptr + at, mask=same, other=0)
            total += tl.load(
                grad_ptr + rows[:, None] * grad_stride + columns[None, :],
                mask=same[:, None] & (columns < width)[None, :],
                other=0.0,
            ).to(tl.float32)
            start += ROWS
            following = tl.load(ids_ptr + start, mask=start < count, other=-1)
        tl.store(out_ptr + word * width + columns, tl.sum(total, 0) * scale, mask=columns < width)


def replace(
    hidden: Tensor, weight: Tensor, tokens: Tensor, mask: Tensor, scale: float, out: Tensor
) -> None:
    count, width = hidden.shape
    _replace_kernel[(triton.cdiv(count, TILE["ROWS"]),)](
        hidden, weight, tokens, mask, out, scale, count, len(weight), width,
        hidden.stride(0), weight.stride(0), maxnreg=128, **TILE,
    )  # fmt: skip


def replace_backward(
    grad: Tensor,
    tokens: Tensor,
    mask: Tensor,
    scale: float,
    vocab: int,
    grad_hidden: Tensor,
    grad_weight: Tensor,
) -> None:
    count, width = grad.shape
    hidden_gradient(grad, mask, grad_hidden)
    if vocab:
        ids, order = sorted_words(tokens, mask)
        _word_gradient_kernel[(count, triton.cdiv(width, TILE["COLUMNS"]))](
            grad, ids, order, grad_weight, scale, count, vocab, width, grad.stride(0), **TILE
        )
