import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.graph import Ways, best, without_nan

METHODS = ("greedy", "lookahead", "viterbi")


def dag_decode(
    tokens: Tensor, scores: Tensor, links: Tensor, input_lengths: Tensor, pad_id: int, method: int
) -> tuple[Tensor, Tensor]:
    ways, name, vertices = Ways(links, input_lengths), METHODS[method], tokens.shape[1]
    own, sizes = ways.own(scores), ways.sizes[:, None]
    ahead = own if name == "lookahead" else torch.zeros_like(own)
    if name == "viterbi":
        tables = [own + ways.stop]  # by the number of vertices that follow
        for _ in range(vertices):
            tables.append(own + best(ways.scored(tables[-1])))
        onward = without_nan(torch.stack(tables, 1))
        mean, rest = (onward[:, :, 0] / (ways.vertex + 1)).max(1, keepdim=True)
        sizes = torch.where(mean > -torch.inf, sizes, 0)

    path = [torch.zeros_like(sizes)]
    for step in range(vertices):
        if name == "viterbi":
            left = (rest - step - 1).clamp(min=0)
            ahead = onward.gather(1, left[:, :, None].expand(-1, 1, vertices + 1))[:, 0]
        path.append(ways.follow(path[-1], ahead))
    visited = torch.cat(path, 1)[:, :vertices]
    written = torch.where(visited < sizes, F.pad(tokens, (0, 1)).gather(1, visited), pad_id)
    return written, (visited < sizes).sum(1)
