import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.lattice import before
from glat_fast.ops.nn.attention.layout import Spans, split


def attention(
    x: Tensor,
    memory: Tensor | None,
    spans: Spans,
    heads: int,
    scale: float | None,
    bias: Tensor | None,
    anchors: Tensor | None,
) -> Tensor:
    def padded(rows: Tensor, offsets: Tensor, size: int) -> Tensor:
        index = offsets[:-1, None] + torch.arange(size, device=x.device)
        return rows[index.clamp(max=len(rows) - 1)]

    def by_head(rows: Tensor, offsets: Tensor, size: int) -> Tensor:
        return padded(rows, offsets, size).unflatten(2, (heads, -1)).transpose(1, 2)

    queries, keys, values = split(x, memory)
    seen = before(spans.key_offsets.diff(), spans.max_keys)[:, None, None]
    if spans.causal:
        seen = seen.expand(-1, -1, spans.max_queries, -1).tril()
    if bias is not None and anchors is not None:
        reach = bias.shape[1] // 2
        anchors = padded(anchors, spans.query_offsets, spans.max_queries)
        anchors = anchors.clamp(-reach, spans.max_keys + reach)[:, :, None]
        distances = (torch.arange(spans.max_keys, device=x.device) - anchors).clamp(-reach, reach)
        gained = bias[:, distances + reach].transpose(0, 1).to(x.dtype)
        seen = torch.where(seen, gained, -torch.inf)
    out = F.scaled_dot_product_attention(
        by_head(queries, spans.query_offsets, spans.max_queries),
        by_head(keys, spans.key_offsets, spans.max_keys),
        by_head(values, spans.key_offsets, spans.max_keys),
        seen,
        scale=scale,
    )
    real = out.transpose(1, 2).flatten(2)[before(spans.query_offsets.diff(), spans.max_queries)]
    return F.pad(real, (0, 0, 0, len(x) - len(real)))
