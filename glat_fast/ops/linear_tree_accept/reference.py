import torch
from torch import Tensor

from glat_fast.ops._common import checks as check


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
    accepted: Tensor,
    lengths: Tensor,
    nodes: Tensor,
    log_prob: Tensor,
) -> None:
    order = torch.arange(tokens.shape[1], device=tokens.device)
    parents = check.within("parents", parents.where(order > 0, -1), -1, order - 1)
    tokens = check.within("tokens", tokens.where(parents >= 0, 0), 0, len(weight) - 1)
    above = parents.clamp(min=0)
    states = hidden.unflatten(0, tokens.shape).take_along_dim(above[..., None], 1).double()
    rivals = best.gather(1, above)
    gaps = (states * (weight[tokens].double() - weight[rivals].double())).sum(2)
    gaps += 0 if bias is None else bias[tokens].double() - bias[rivals].double()
    gaps = torch.where(tokens == rivals, 0, gaps.clamp(max=0) if tolerance else -torch.inf)

    accepted.fill_(pad_id), nodes.fill_(-1), log_prob.zero_()
    for b, (own_parents, own_gaps) in enumerate(zip(parents.tolist(), gaps.tolist(), strict=True)):
        paths = {0: [0]}
        for node, (parent, gap) in enumerate(zip(own_parents, own_gaps, strict=True)):
            if parent in paths and gap >= -tolerance:
                paths[node] = [*paths[parent], node]
        ranks = [(len(path), sum(own_gaps[node] for node in path[1:])) for path in paths.values()]
        path = [*paths.values()][ranks.index(max(ranks))]
        lengths[b], nodes[b, : len(path)] = len(path), nodes.new_tensor(path)
        accepted[b, : len(path)] = torch.cat([tokens[b, path[1:]], best[b, path[-1:]]])
        if best_log_prob is not None:
            log_prob[b, : len(path)] = best_log_prob[b, path]
            log_prob[b, : len(path) - 1] += gaps[b, path[1:]]
