"""One program holds a row's tree in registers, and sums along its paths by pointer doubling."""

import triton
import triton.language as tl
from torch import Tensor

from glat_fast.ops._common.triton import INF, OPTIONS


@triton.jit
def _at(values, lanes, lane):
    return tl.sum(tl.where(lanes == lane, values, 0))


@triton.jit(do_not_specialize=["nodes", "vocab", "pad_id"])
def _accept_kernel(
    hidden_ptr, weight_ptr, bias_ptr, best_ptr, best_log_prob_ptr, tokens_ptr, parents_ptr,
    accepted_ptr, lengths_ptr, nodes_ptr, log_prob_ptr,
    nodes, width, vocab, hidden_stride, weight_stride, tolerance, pad_id,
    DOUBLINGS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    row, i = tl.program_id(0).to(tl.int64), tl.arange(0, 1 << DOUBLINGS)
    at, inside = row * nodes + i, i < nodes
    parents = tl.load(parents_ptr + at, mask=inside & (i > 0), other=-1)
    tokens = tl.load(tokens_ptr + at, mask=inside, other=0)
    real = (parents >= 0) & (parents < i) & (tokens >= 0) & (tokens < vocab)
    valid = tl.sum((~real & (parents != -1)).to(tl.int32)) == 0
    above = tl.where(real, parents, 0).to(tl.int32)
    rivals = tl.load(best_ptr + row * nodes + above)

    gaps = tl.full(i.shape, -INF, tl.float32)
    if tolerance > 0:
        compared = real & (tokens != rivals) & (rivals >= 0) & (rivals < vocab)
        sums = tl.zeros(i.shape, tl.float32)
        for start in range(0, width, DEPTH):
            k = start + tl.arange(0, DEPTH)[None, :]
            mask = compared[:, None] & (k < width)
            x = tl.load(hidden_ptr + (row * nodes + above)[:, None] * hidden_stride + k, mask, 0.0)
            own = tl.load(weight_ptr + tokens[:, None] * weight_stride + k, mask, 0.0)
            other = tl.load(weight_ptr + rivals[:, None] * weight_stride + k, mask, 0.0)
            sums += tl.sum(x.to(tl.float32) * (own.to(tl.float32) - other.to(tl.float32)), 1)
        if bias_ptr is not None:
            own_bias = tl.load(bias_ptr + tokens, compared, 0.0).to(tl.float32)
            sums += own_bias - tl.load(bias_ptr + rivals, compared, 0.0).to(tl.float32)
        gaps = tl.where(compared & (sums >= -tolerance), tl.minimum(sums, 0.0), -INF)
    gaps = tl.where((i == 0) | (real & (tokens == rivals)), 0.0, gaps)

    totals, depths, ancestors = gaps, (i > 0).to(tl.int32), above
    for _ in tl.static_range(DOUBLINGS):
        totals += tl.gather(totals, ancestors, 0)
        depths += tl.gather(depths, ancestors, 0)
        ancestors = tl.gather(ancestors, ancestors, 0)
    depth = tl.max(tl.where(totals > -INF, depths, 0))
    totals = tl.where(depths == depth, totals, -INF)
    node = tl.min(tl.where(totals == tl.max(totals), i, nodes - 1))

    accepted = tl.where(i == depth, tl.load(best_ptr + row * nodes + node), pad_id)
    path, lost = tl.where(i == depth, node, -1), tl.zeros(i.shape, tl.float32)
    for step in range(depth):
        here = i == depth - 1 - step
        accepted = tl.where(here, _at(tokens, i, node), accepted)
        lost = tl.where(here, _at(gaps, i, node), lost)
        node = _at(above, i, node)
        path = tl.where(here, node, path)
    log_prob = tl.zeros(i.shape, tl.float32)
    if best_log_prob_ptr is not None:
        log_prob = lost + tl.load(best_log_prob_ptr + row * nodes + path, path >= 0, 0.0)
    tl.store(accepted_ptr + at, accepted, mask=inside)
    tl.store(nodes_ptr + at, path, mask=inside)
    tl.store(log_prob_ptr + at, log_prob, mask=inside)
    tl.store(lengths_ptr + row, tl.where(valid, depth + 1, -1))


def tree_walk(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    best: Tensor,
    best_log_prob: Tensor | None,
    tokens: Tensor,
    parents: Tensor,
    tolerance: float,
    pad_id: int,
    *outputs: Tensor,
) -> None:
    (batch, nodes), (vocab, width) = tokens.shape, weight.shape
    _accept_kernel[(batch,)](
        hidden, weight, bias, best.contiguous(),
        None if best_log_prob is None else best_log_prob.contiguous(), tokens, parents, *outputs,
        nodes, width, vocab, hidden.stride(0), weight.stride(0), tolerance, pad_id,
        DOUBLINGS=5 if nodes <= 32 else 7, DEPTH=64 if nodes <= 32 else 16, num_warps=4, **OPTIONS,
    )  # fmt: skip
