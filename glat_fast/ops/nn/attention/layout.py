"""Where each sentence's queries, keys and values lie."""

from typing import NamedTuple

from torch import Tensor


class Spans(NamedTuple):
    """Sentence b has the rows from offsets[b] to offsets[b + 1]."""

    query_offsets: Tensor
    key_offsets: Tensor
    max_queries: int
    max_keys: int
    causal: bool = False  # in self-attention: no query sees a later row


def split(x: Tensor, memory: Tensor | None) -> tuple[Tensor, ...]:
    """Views of the queries, the keys and the values."""
    return x.chunk(3, 1) if memory is None else (x, *memory.chunk(2, 1))
