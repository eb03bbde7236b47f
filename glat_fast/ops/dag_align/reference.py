import torch
from torch import Tensor

from glat_fast.ops._common.graph import Graphs, Ways, best, onward, without_nan


def dag_align(graphs: Graphs) -> tuple[Tensor, Tensor, Tensor]:
    ways = Ways(graphs.links, graphs.input_lengths)
    first, *later = onward(graphs, ways, best)
    score = without_nan(first[:, 0])
    feasible = score > -torch.inf
    count = torch.where(feasible, graphs.target_lengths, 0)[:, None]
    positions, vertex = torch.full_like(first, -1, dtype=torch.int64), torch.zeros_like(count)
    for s, ahead in enumerate(later):
        positions = torch.where((ways.vertex == vertex) & (s < count), s, positions)
        vertex = ways.follow(vertex, ahead)
    return positions[:, :-1].contiguous(), score, feasible
