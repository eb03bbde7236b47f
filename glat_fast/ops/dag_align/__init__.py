from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.graph import Graphs, check_graphs
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import choose
from glat_fast.ops.dag_align import reference


class DagAlignment(NamedTuple):
    positions: Tensor
    score: Tensor
    feasible: Tensor


def dag_align(
    match: Tensor, links: Tensor, input_lengths: Tensor, target_lengths: Tensor
) -> DagAlignment:
    """The best of the paths that `dag_loss` sums. A tie goes to the nearest next vertex.

    Returns:
        positions [B, L]: the index of the target that each vertex writes, or -1.
        score [B] and feasible [B].
    """
    backend = choose(check.device_of("match", match))
    graphs = check_graphs(match, links, input_lengths, target_lengths, backend)
    graphs = Graphs(*[part.detach() for part in graphs])
    if backend == "reference":
        return DagAlignment(*reference.dag_align(graphs))
    return DagAlignment(*_best_positions(backend, *graphs))


@kernel
def _best_positions(
    match: Tensor, links: Tensor, input_lengths: Tensor, target_lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    batch, _, vertices = match.shape
    return (
        input_lengths.new_empty((batch, vertices)),
        match.new_empty(batch),
        match.new_empty(batch, dtype=torch.bool),
    )
