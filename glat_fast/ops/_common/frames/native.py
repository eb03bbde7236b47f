import torch
from torch import Tensor

from glat_fast import _C
from glat_fast.ops._common.products import Products

CHUNK_ELEMENTS = 1 << 21  # fits the last-level cache
LEAST_ROWS = 384  # with fewer, reading the weight and its gradient costs more than the sums
TILE_ROWS, TILE_WORDS = 4096, 1024


def _chunks(
    weight: Tensor, bias: Tensor | None, dtype: torch.dtype, live: Tensor, pairs: bool
) -> tuple[Products, list[Tensor]]:
    """The live frames. With `pairs`, a chunk starts on the last frame of the one before it."""
    members = live.nonzero().flatten()
    limit = max(CHUNK_ELEMENTS // len(weight), LEAST_ROWS)
    products = Products(weight, bias, dtype, len(members), limit, pairs)
    return products, [members[part] for part in products.parts]


def read_frames(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
    normalise: bool,
    ids: Tensor,
    live: Tensor,
    blank: int,
    *outputs: Tensor,
) -> None:
    if not live.any():
        return
    if weight is None:
        return _C.read_frames(x, torch.arange(len(x)), normalise, ids, live, blank, *outputs)
    products, chunks = _chunks(weight, bias, dtype, live, blank >= 0)
    for chunk in chunks:
        logits = products.logits(x.detach().index_select(0, chunk).to(dtype))
        _C.read_frames(logits, chunk, True, ids, live, blank, *outputs)


def frames_backward(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
    normalise: bool,
    ids: Tensor,
    live: Tensor,
    blank: int,
    lse: Tensor,
    repeats: Tensor,
    by_picked: Tensor,
    by_repeats: Tensor,
    needs_x: bool,
    trained: int,
    trained_dtype: torch.dtype,
    needs_bias: bool,
    by_x: Tensor,
    by_weight: Tensor,
    by_bias: Tensor,
) -> None:
    if not live.any():
        by_x.zero_(), by_weight.zero_()
        return
    frames = (ids, live, blank, lse, repeats, by_picked, by_repeats)
    if weight is None:
        return _C.frames_backward(x, torch.arange(len(x)), normalise, *frames, False, by_x)
    if blank < 0:
        return _by_words(x, weight, bias, dtype, live, frames, by_x, by_weight, by_bias)
    products, chunks = _chunks(weight, bias, dtype, live, True)
    grads, sums = products.new_buffer(), by_weight.zero_()
    for index, chunk in enumerate(chunks):
        rows, grad = x.detach().index_select(0, chunk).to(dtype), grads[: len(chunk)]
        _C.frames_backward(products.logits(rows), chunk, True, *frames, index > 0, grad)
        by_rows = torch.zeros_like(rows, dtype=torch.float32) if needs_x else by_x
        products.backward(grad, rows, by_rows, sums, by_bias)
        if needs_x:
            by_x.index_add_(0, chunk, by_rows)


def _by_words(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    live: Tensor,
    frames: tuple,
    by_x: Tensor,
    by_weight: Tensor,
    by_bias: Tensor,
) -> None:
    """With no pairs a tile can be tall and narrow, and each word's gradient is written once."""
    members, frozen = live.nonzero().flatten(), len(weight) - len(by_weight)
    rows = x.detach().index_select(0, members).to(dtype)
    by_rows = torch.zeros_like(rows, dtype=torch.float32) if by_x.numel() else by_x
    for left in range(0, len(weight), TILE_WORDS):
        words = slice(left, left + TILE_WORDS)
        own_bias = None if bias is None else bias[words]
        products = Products(weight[words], own_bias, dtype, len(members), TILE_ROWS)
        trained = by_weight[max(0, left - frozen) : max(0, words.stop - frozen)]
        sums = torch.zeros_like(trained, dtype=torch.float32)
        for part in products.parts:
            tile = products.logits(rows[part])
            _C.words_backward(tile, members[part], True, *frames, False, left, tile)
            products.backward(tile, rows[part], by_rows[part], sums, by_bias[words])
        trained.copy_(sums)
    if by_x.numel():
        by_x.index_copy_(0, members, by_rows)
