import torch
import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.chain_triton import LAUNCH, UNSPECIALISED, open_chain, steps
from glat_fast.ops._common.graph_triton import without_nan
from glat_fast.ops._common.triton import INF, nan


@triton.jit(do_not_specialize=UNSPECIALISED)
def _viterbi_kernel(
    scores_ptr, ids_ptr, left_ptr, right_ptr, lengths_ptr, ways_ptr, origins_ptr, tokens_ptr,
    score_ptr, positions, width, vocab, rank, TILE: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    first = row * positions * width
    valid, length = open_chain(lengths_ptr, row, ids_ptr + first, None, positions, width, vocab)
    for t in range(length):
        here = first + t * width
        for column in range(0, width, TILE):
            j, origin = column + tl.arange(0, TILE), tl.zeros((TILE,), tl.int32)
            best = tl.where(t > 0, -INF, tl.zeros((TILE,), tl.float32))
            for start in range(0, tl.where(t > 0, width, 0), TILE):
                i = start + tl.arange(0, TILE)
                step = steps(left_ptr, right_ptr, ids_ptr + here, i, j, width, rank, TILE, DEPTH)
                earlier = tl.load(ways_ptr + here - width + i, mask=i < width, other=-INF)
                ways = without_nan(step + earlier[:, None])
                top = tl.max(ways, 0)
                winner = tl.min(tl.where(ways == top[None, :], i[:, None], width), 0)
                origin, best = tl.where(top > best, winner, origin), tl.maximum(top, best)
            best += tl.load(scores_ptr + here + j, mask=j < width, other=0.0)
            tl.store(ways_ptr + here + j, without_nan(best), mask=j < width)
            tl.store(origins_ptr + here + j, origin, mask=j < width)
        tl.debug_barrier()
    k = tl.arange(0, 256)
    ends = tl.load(
        ways_ptr + first + (length - 1) * width + k, k < tl.where(length > 0, width, 0), other=-INF
    )
    score = tl.max(ends)
    place = tl.min(tl.where(ends == score, k, width))
    tl.store(score_ptr + row, tl.where(valid, tl.where(length > 0, score, 0.0), nan()))
    for back in range(length):
        at = first + (length - 1 - back) * width + place
        tl.store(tokens_ptr + row * positions + length - 1 - back, tl.load(ids_ptr + at))
        place = tl.load(origins_ptr + at)


def best_chain(
    scores: Tensor, ids: Tensor, left: Tensor, right: Tensor, lengths: Tensor, pad_id: int,
    tokens: Tensor, score: Tensor,
) -> None:  # fmt: skip
    tables = torch.empty_like(scores), torch.empty_like(ids, dtype=torch.int32)
    inputs = scores, ids, left, right, lengths, *tables, tokens.fill_(pad_id), score
    _viterbi_kernel[(len(scores),)](*inputs, *scores.shape[1:], *left.shape, **LAUNCH)
