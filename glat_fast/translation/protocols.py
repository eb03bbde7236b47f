"""What the engine asks of a model and its tokenizer, be they ours or Hugging Face's."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch

Sources = list[list[int]]


class Translated(NamedTuple):
    ids: Sources
    # If the model can tell: for a row and n, how many of its ids stand for n source tokens.
    written_by: Callable[[int, int], int] | None = None


Pending = Callable[[], Translated]  # waits for a batch


class Codec(Protocol):
    def encode(self, lines: list[str]) -> Sources: ...

    def decode(self, rows: Sources) -> list[str]:
        """One line for each row, with no line break in it."""


class Running(Protocol):
    asynchronous: bool  # whether `start` returns before the batch is done
    device: torch.device
    language: str | None  # of the source
    max_source: int
    thread_tokens: int  # what each CPU thread adds to the default batch

    def cost(self, tokens: int) -> int:
        """The positions that a source of this length takes in a batch."""

    def start(self, sources: Sources, budget: int) -> Pending: ...

    def release(self) -> bool:
        """Give back the memory that is kept between batches, and say whether there was any."""
