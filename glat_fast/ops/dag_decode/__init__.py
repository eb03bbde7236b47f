from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.graph import check_links
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops._common.projection import widened
from glat_fast.ops.backends import choose
from glat_fast.ops.dag_decode import reference


class DagPath(NamedTuple):
    tokens: Tensor
    lengths: Tensor


def dag_decode(
    tokens: Tensor,
    token_scores: Tensor,
    links: Tensor,
    input_lengths: Tensor,
    *,
    pad_id: int,
    method: str = "lookahead",
) -> DagPath:
    """The tokens along one path from vertex 0 to each row's last. Repeats stay.

    Args:
        tokens, token_scores: [B, L], each vertex's best token and its log-probability.
        links: [B, L, K], as for `dag_loss`.
        method: "greedy" follows the best link, and "lookahead" the best link plus the next token's
            score. "viterbi" takes, of the best path of each length, the one with the best mean.

    Returns:
        tokens [B, L], padded with `pad_id`, and lengths [B].
    """
    device = check.device_of("tokens", tokens)
    backend = choose(device)
    tokens = check.ids("tokens", tokens, 2, device)
    batch, vertices = tokens.shape
    check.floats("token_scores", token_scores, tokens.shape, device, backend)
    links, input_lengths = check_links(links, input_lengths, batch, vertices, device, backend)
    graphs = tokens, widened(token_scores.detach()).contiguous(), links.detach(), input_lengths
    options = check.integer("pad_id", pad_id), check.choice("method", method, reference.METHODS)
    if backend == "reference":
        return DagPath(*reference.dag_decode(*graphs, *options))
    return DagPath(*_decoded_path(backend, *graphs, *options))


@kernel
def _decoded_path(
    tokens: Tensor,
    token_scores: Tensor,
    links: Tensor,
    input_lengths: Tensor,
    pad_id: int,
    method: int,
) -> tuple[Tensor, Tensor]:
    return torch.empty_like(tokens), torch.empty_like(input_lengths)
