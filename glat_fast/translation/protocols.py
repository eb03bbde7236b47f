"""What the engine asks of a model and its tokenizer, be they ours or Hugging Face's."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch

from glat_fast.translation.ragged import Ragged


class Translated(NamedTuple):
    """A batch's `Found`, on the host."""

    tokens: np.ndarray
    lengths: np.ndarray
    paths: np.ndarray | None = None
    scores: np.ndarray | None = None
    merits: np.ndarray | None = None
    passes: np.ndarray | None = None

    def copy(self) -> "Translated":
        return Translated._make([None if part is None else part.copy() for part in self])


Pending = Callable[[], Translated]  # waits for a batch


class Codec(Protocol):
    def encode(self, lines: list[str]) -> list[list[int]]: ...

    def decode(self, rows: list[list[int]]) -> list[str]:
        """One line for each row, with no line break in it."""

    def encode_flat(self, lines: list[str]) -> Ragged: ...

    def decode_padded(self, tokens: np.ndarray, lengths: np.ndarray) -> list[str]: ...


class Running(Protocol):
    asynchronous: bool  # whether `start` returns before the batch is done
    device: torch.device
    max_source: int
    thread_tokens: int  # what each CPU thread adds to the default batch
    n_best: int | None  # if given, a line's answer is so many hypotheses
    kept: int  # the candidates for each source

    def cost(self, tokens: int) -> int:
        """The positions that a source of this length takes in a batch."""

    def start(self, source: np.ndarray, budget: int) -> Pending:
        """`source` holds padded ids."""

    def written_by(self, path: np.ndarray, tokens: int) -> int:
        """As `Architecture.written_by`, for a runner that gives paths."""

    def release(self) -> bool:
        """Give back the memory that is kept between batches, and say whether there was any."""
