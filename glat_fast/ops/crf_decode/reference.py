import torch
from torch import Tensor

from glat_fast.ops._common.chain import Chains
from glat_fast.ops._common.graph import without_nan


def crf_decode(chains: Chains, pad_id: int) -> tuple[Tensor, Tensor]:
    with torch.autocast(chains.ids.device.type, enabled=False):
        real, scores, ids, steps = chains.masked()
    ways, same = without_nan(scores[:, :1].sum(1)), torch.arange(ids.shape[2], device=ids.device)
    origins = []
    for t in range(1, ids.shape[1]):
        best, origin = without_nan(ways[..., None] + steps[:, t]).max(1)
        ways = without_nan(best + scores[:, t]).where(real[:, t, None], ways)
        origins.append(origin.where(real[:, t, None], same))
    score, place = ways.max(1, keepdim=True)
    places = [place]
    for origin in reversed(origins):
        places.insert(0, origin.gather(1, places[0]))
    tokens = ids.gather(2, torch.stack(places, 1)[:, : ids.shape[1]])[..., 0]
    return tokens.where(real, pad_id), score[:, 0]
