"""How to decode: one value, from the command line to the architecture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from glat_fast.errors import UserError
from glat_fast.model.config import GLATConfig

_Reranker = TypeVar("_Reranker")
_Other = TypeVar("_Other")

_MOST = {"lengths": 129, "iterations": 4096, "beam": 256}
_LENGTHS_NEED = (
    "several lengths and a reranker need a model that predicts the length "
    "(glat, nat or mask-predict)"
)
_REFUSALS = {
    "lengths": _LENGTHS_NEED,
    "reranker": _LENGTHS_NEED,
    "iterations": "iterations are for a mask-predict model",
    "beam": "a beam is for an autoregressive model (at)",
}


@dataclass(frozen=True)
class Search(Generic[_Reranker]):
    """The reranker is a name until the model is loaded, and then a `Reranker`."""

    lengths: int = 1
    reranker: _Reranker | None = None
    iterations: int | None = None
    beam: int = 1

    @property
    def candidates(self) -> int:
        """The rows that a sentence takes in the decoder."""
        return self.lengths * self.beam

    def opened(self, open_reranker: Callable[[_Reranker], _Other]) -> "Search[_Other]":
        reranker = None if self.reranker is None else open_reranker(self.reranker)
        return Search(**vars(self) | {"reranker": reranker})

    def check(self, config: GLATConfig) -> None:
        for name, most in _MOST.items():
            value = getattr(self, name)
            if name == "iterations" and value is None:
                continue
            if not (isinstance(value, int) and 1 <= value <= most):
                raise UserError(f"{name} must be an integer from 1 to {most}, not {value!r}")
        for name, value in vars(self).items():
            if value not in (None, 1) and name not in config.architecture.search_options:
                raise UserError(f"{_REFUSALS[name]}, and this one is {config.arch}")

    def identity(self, digest: Callable[[_Reranker], str]) -> str:
        """What a resumed job may not change. `.resume` files hold it, so defaults add nothing."""
        notes = {
            f" with {self.lengths} lengths": self.lengths > 1,
            f" with {self.iterations} iterations": self.iterations,
            f" with a beam of {self.beam}": self.beam > 1,
        }
        ranked = "" if self.reranker is None else f" ranked by {digest(self.reranker)}"
        return "".join(note for note, holds in notes.items() if holds) + ranked
