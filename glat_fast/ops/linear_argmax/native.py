"""torch.mm into one reused tile, which C++ reduces before it leaves the cache."""

import torch
from torch import Tensor

from glat_fast import _C

TILE_ROWS = 1024
TILE_ELEMENTS = 1 << 20


def row_max(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    normalise: bool,
    best: Tensor,
    index: Tensor,
) -> None:
    rows, vocab = len(hidden), len(weight)
    if rows == 0:
        return
    height = -(-rows // -(-rows // TILE_ROWS))  # equal parts: a thin last tile would be slow
    width = min(vocab, TILE_ELEMENTS // height // 64 * 64)
    buffer = hidden.new_empty(height * width)
    best.fill_(-torch.inf)
    index.zero_()
    total = torch.zeros_like(best) if normalise else None
    for top in range(0, rows, height):
        part = slice(top, top + height)
        x, running = (
            hidden[part],
            (best[part, None], index[part, None], None if total is None else total[part]),
        )
        for left in range(0, vocab, width):
            words = weight[left : left + width]
            tile = buffer[: len(x) * len(words)].view(len(x), len(words))
            torch.mm(x, words.T, out=tile)
            _C.tile_max(tile, None if bias is None else bias[left : left + width], left, *running)
    if total is not None:
        torch.log(total, out=best).neg_()
