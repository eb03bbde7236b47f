"""One program for each row sweeps the graph from its end, and then walks the best path."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.graph_triton import (
    LAUNCH,
    UNSPECIALISED,
    follow,
    open_graph,
    sweep,
    without_nan,
)
from glat_fast.ops._common.triton import INF, nan


@triton.jit(do_not_specialize=UNSPECIALISED)
def _positions_kernel(
    match_ptr, links_ptr, input_lengths_ptr, target_lengths_ptr, onward_ptr, positions_ptr,
    score_ptr, feasible_ptr, max_targets, vertices, steps, ROWS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    valid, size, count = open_graph(
        input_lengths_ptr, target_lengths_ptr, row, max_targets, vertices
    )
    links_ptr += row * vertices * steps
    onward_ptr += row * max_targets * vertices
    last = (count - 1) * vertices
    if count > 0:
        sweep(
            match_ptr + row * max_targets * vertices + last, -vertices, links_ptr, onward_ptr, size,
            count, vertices, steps, False, False, ROWS, STEPS,
        )  # fmt: skip
    score = without_nan(tl.load(onward_ptr + last, mask=count > 0, other=-INF))
    tl.store(score_ptr + row, tl.where(valid, score, nan()))
    tl.store(feasible_ptr + row, score > -INF)
    vertex = tl.zeros((), tl.int32)
    for s in range(tl.where(score > -INF, count, 0)):
        tl.store(positions_ptr + row * vertices + vertex, s)
        rest = count - 1 - s
        if rest > 0:
            ahead_ptr = onward_ptr + (rest - 1) * vertices
            vertex = follow(links_ptr, ahead_ptr, vertex, size - rest, steps, STEPS)


def best_positions(
    match: Tensor,
    links: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    positions: Tensor,
    score: Tensor,
    feasible: Tensor,
) -> None:
    _positions_kernel[(len(match),)](
        match, links, input_lengths, target_lengths, torch.full_like(match, -torch.inf),
        positions.fill_(-1), score, feasible, *match.shape[1:], links.shape[2], **LAUNCH,
    )  # fmt: skip
