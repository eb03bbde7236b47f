"""One program walks each row's graph; for Viterbi, after a sweep for every length."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.graph_triton import LAUNCH, follow, open_graph, sweep, without_nan
from glat_fast.ops._common.triton import INF
from glat_fast.ops.dag_decode.reference import METHODS


@triton.jit
def _best_count(onward_ptr, size, vertices, ROWS: tl.constexpr):
    """The fewest vertices among the paths with the best mean, or 0 if there is no path."""
    top, count = tl.full((), -INF, tl.float32), tl.zeros((), tl.int32)
    for start in range(0, size, ROWS):
        r = start + tl.arange(0, ROWS)
        totals = without_nan(tl.load(onward_ptr + r * vertices, mask=r < size, other=-INF))
        means = tl.div_rn(totals, (r + 1).to(tl.float32))
        here = tl.max(means)
        count = tl.where(here > top, 1 + tl.min(tl.where(means == here, r, size)), count)
        top = tl.maximum(top, here)
    return count


@triton.jit(do_not_specialize=["vertices", "steps"])
def _walk_kernel(
    tokens_ptr, scores_ptr, links_ptr, input_lengths_ptr, onward_ptr, out_ptr, lengths_ptr,
    vertices, steps, ROWS: tl.constexpr, STEPS: tl.constexpr,
):  # fmt: skip
    """Without scores it is greedy, and with a table it is Viterbi."""
    row = tl.program_id(0).to(tl.int64)
    valid, size, _ = open_graph(input_lengths_ptr, input_lengths_ptr, row, vertices, vertices)
    links_ptr += row * vertices * steps
    if scores_ptr is not None:
        scores_ptr += row * vertices
    if onward_ptr is not None:
        onward_ptr += row * vertices * vertices
        if size > 0:
            sweep(
                scores_ptr, 0, links_ptr, onward_ptr, size, size, vertices, steps,
                False, True, ROWS, STEPS,
            )  # fmt: skip
        count = _best_count(onward_ptr, size, vertices, ROWS)
        size = tl.where(count > 0, size, 0)
    vertex, length = tl.zeros((), tl.int32), tl.zeros((), tl.int32)
    while vertex < size:
        tl.store(out_ptr + row * vertices + length, tl.load(tokens_ptr + row * vertices + vertex))
        length += 1
        if onward_ptr is not None:
            rest = tl.maximum(count - length, 1)
            ahead_ptr = onward_ptr + (rest - 1) * vertices
            vertex = follow(links_ptr, ahead_ptr, vertex, size - rest, steps, STEPS)
        else:
            vertex = follow(links_ptr, scores_ptr, vertex, size - 1, steps, STEPS)
    tl.store(lengths_ptr + row, tl.where(valid, length, -1))


def decoded_path(
    tokens: Tensor,
    token_scores: Tensor,
    links: Tensor,
    input_lengths: Tensor,
    pad_id: int,
    method: int,
    out: Tensor,
    lengths: Tensor,
) -> None:
    (batch, vertices, steps), name = links.shape, METHODS[method]
    onward = links.new_full((batch, vertices, vertices), -torch.inf) if name == "viterbi" else None
    _walk_kernel[(batch,)](
        tokens, None if name == "greedy" else token_scores, links, input_lengths, onward,
        out.fill_(pad_id), lengths, vertices, steps, **LAUNCH,
    )  # fmt: skip
