from torch import Tensor

from glat_fast import _cuda
from glat_fast.ops._common.launch import hidden_gradient, sorted_words, stream_of


def replace(
    hidden: Tensor, weight: Tensor, tokens: Tensor, mask: Tensor, scale: float, out: Tensor
) -> None:
    _cuda.replace(stream_of(hidden), hidden, weight, tokens, mask, scale, out)


def replace_backward(
    grad: Tensor,
    tokens: Tensor,
    mask: Tensor,
    scale: float,
    vocab: int,
    grad_hidden: Tensor,
    grad_weight: Tensor,
) -> None:
    hidden_gradient(grad, mask, grad_hidden)
    if vocab:
        _cuda.word_gradients(stream_of(grad), grad, *sorted_words(tokens, mask), scale, grad_weight)
