from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.projection import as_rows, check_projection
from glat_fast.ops.backends import choose
from glat_fast.ops.linear_max import linear_max


class Accepted(NamedTuple):
    tokens: Tensor
    lengths: Tensor
    nodes: Tensor
    log_prob: Tensor


def linear_tree_accept(
    hidden: Tensor,
    weight: Tensor,
    tokens: Tensor,
    parents: Tensor,
    *,
    pad_id: int,
    bias: Tensor | None = None,
    tolerance: float = 0.0,
) -> Accepted:
    """The longest path of a drafted tree that a model accepts, and its own next token.

    Args:
        hidden: [B, N, D], the model's state after each node. The logits are never held.
        tokens, parents: [B, N], as from `ctc_draft`. Node 0 is the root, and is not read.
        tolerance: a token stands if it is its parent's argmax, or above 0 if its log-probability
            is within so much of that one's. Of equally long paths, the nearest to the argmaxes
            wins, and then the first.

    Returns:
        tokens [B, N], padded with `pad_id`, and lengths [B]; for each token, the node
        whose state gave it (else -1) and its log-probability (else 0).
    """
    device = check.device_of("hidden", hidden)
    backend = choose(device)
    dtype = check_projection(hidden, weight, bias, backend, dims=3)
    tokens = check.ids("tokens", tokens, hidden.shape[:2], device)
    parents = check.ids("parents", parents, hidden.shape[:2], device)
    if hidden.shape[1] > check.MAX_NODES:
        raise ValueError(f"hidden has {hidden.shape[1]} nodes; the limit is {check.MAX_NODES}")
    options = check.number("tolerance", tolerance, low=0), check.integer("pad_id", pad_id)
    if hidden.shape[1] == 0:
        return Accepted(tokens.clone(), tokens.sum(1), parents.clone(), tokens.float())
    hidden, weight = hidden.detach().to(dtype), weight.detach().to(dtype)
    bias = None if bias is None else bias.detach().to(dtype)
    log_prob, best = linear_max(hidden, weight, bias)
    return accept(hidden, weight, bias, best, log_prob, tokens, parents, *options)


def accept(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    best: Tensor,
    log_prob: Tensor | None,
    tokens: Tensor,
    parents: Tensor,
    tolerance: float,
    pad_id: int,
) -> Accepted:
    """Given each node's `best` token, which may come from an int8 product or a shortlist."""
    projection = as_rows(hidden), as_rows(weight), None if bias is None else bias.contiguous()
    log_prob = None if log_prob is None else log_prob.reshape(tokens.shape).float()
    tree = best.reshape(tokens.shape), log_prob, tokens, parents
    return Accepted(*_tree_walk(choose(hidden.device), *projection, *tree, tolerance, pad_id))


@kernel
def _tree_walk(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    best: Tensor,
    best_log_prob: Tensor | None,
    tokens: Tensor,
    parents: Tensor,
    tolerance: float,
    pad_id: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    lengths, log_prob = (
        tokens.new_empty(tokens.shape[0]),
        torch.empty_like(tokens, dtype=torch.float),
    )
    return torch.empty_like(tokens), lengths, torch.empty_like(tokens), log_prob
