"""How to decode: one value, from the command line to the architecture."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Generic, TypeVar

from glat_fast.errors import UserError
from glat_fast.model import archs
from glat_fast.model.config import GLATConfig

_Reranker = TypeVar("_Reranker")
_Other = TypeVar("_Other")

MAX_BEAM, USUAL_BEAM = 256, 8
MAX_DRAFT = 127  # with its root, the largest tree that the ops take
TOLERANT_DRAFT = 7  # under a tolerance the size changes the text, so the engine does not choose it
_MOST = {"lengths": 129, "iterations": 4096, "beam": MAX_BEAM, "n_best": MAX_BEAM}
_REFUSALS = {
    "lengths": "several lengths need a model that predicts the length",
    "reranker": "a reranker needs a one-pass model with several candidates",
    "iterations": "iterations are for a model that decodes again and again",
    "beam": "a beam is for an autoregressive or CTC model",
    "n_best": "several hypotheses need a model that has several candidates, and scores them",
    "scores": "scores need a model that gives a translation's probability",
}


@dataclass(frozen=True)
class Search(Generic[_Reranker]):
    """The reranker is a name until the model is loaded, and then a `Reranker`."""

    lengths: int = 1
    reranker: _Reranker | None = None
    iterations: int | None = None
    beam: int | None = None  # by default the model's own; see `settled`
    n_best: int | None = None  # if given, translations come with their scores
    one_pass: bool = False
    tolerance: float = 0.0  # in nats
    draft: int | None = None  # by default the engine chooses

    @property
    def wants_student(self) -> bool:
        """Of a model that has both decoders."""
        return self.one_pass or self.reranker is not None

    @property
    def width(self) -> int:
        return self.beam or 1

    @property
    def kept(self) -> int:
        """The candidates to hand back. Several may prove to be the same text, so that is all."""
        return self.lengths * self.width if (self.n_best or 1) > 1 else 1

    @property
    def _draft_size(self) -> int | None:
        if self.draft is None:
            return TOLERANT_DRAFT if self.tolerance else None
        return min(self.draft, MAX_DRAFT)

    def opened(self, open_reranker: Callable[[_Reranker], _Other]) -> "Search[_Other]":
        reranker = None if self.reranker is None else open_reranker(self.reranker)
        return Search(**dict[str, Any](vars(self), reranker=reranker))

    def settled(
        self, config: GLATConfig, default_beam: int, has_drafter: bool = False
    ) -> "Search[_Reranker]":
        """Checked, and with what was left open made wide enough for what was asked."""
        self._check(config)
        options, wanted, search = config.architecture.search_options, self.n_best or 1, self
        if "beam" in options and self.beam is None:
            several = self.reranker is not None or wanted > 1
            search = replace(self, beam=max(default_beam, wanted, USUAL_BEAM if several else 1))
        elif "lengths" in options and self.lengths == 1:
            search = replace(self, lengths=min(wanted, _MOST["lengths"]))
        if wanted > (candidates := search.lengths * search.width):
            raise UserError(f"n_best is {wanted}, but the search has only {candidates} candidates")
        search._check_drafting(config, has_drafter)
        return replace(search, tolerance=float(self.tolerance), draft=self._draft_size)

    def identity(self, digest: Callable[[_Reranker], str]) -> str:
        """What a resumed job may not change. `.resume` files hold it, so defaults add nothing."""
        notes = {
            f" with {self.lengths} lengths": self.lengths > 1,
            f" with {self.iterations} iterations": self.iterations,
            f" with a beam of {self.beam}": self.width > 1,
            f" with {self.n_best} scored": self.n_best,
            f" within {float(self.tolerance)} of {self._draft_size} drafted": self.tolerance,
        }
        ranked = "" if self.reranker is None else f" ranked by {digest(self.reranker)}"
        return "".join(note for note, holds in notes.items() if holds) + ranked

    def _check(self, config: GLATConfig) -> None:
        for name, most in _MOST.items():
            value = getattr(self, name)
            if value is None and name != "lengths":
                continue
            if not (isinstance(value, int) and 1 <= value <= most):
                raise UserError(f"{name} must be an integer from 1 to {most}, not {value!r}")
        asked = [name for name in _REFUSALS if getattr(self, name, None) not in (None, 1)]
        for name in asked + ["scores"] * (self.n_best is not None):
            if name not in config.architecture.search_options:
                *some, last = (a for a in archs.TABLE if name in archs.named(a).search_options)
                takers = f"{', '.join(some)} or {last}" if some else last
                raise UserError(f"{_REFUSALS[name]} ({takers}), and this one is {config.arch}")

    def _check_drafting(self, config: GLATConfig, has_drafter: bool) -> None:
        if not (isinstance(self.tolerance, Real) and 0 <= self.tolerance < 1e9):
            raise UserError(f"tolerance must be at least 0 and below 1e9, not {self.tolerance!r}")
        if not (self.draft is None or (isinstance(self.draft, int) and self.draft >= 0)):
            raise UserError(f"draft must be an integer of at least 0, not {self.draft!r}")
        if self.one_pass and not config.architecture.one_pass:
            raise UserError(f"one pass needs a model that can do it, and this is {config.arch}")
        name = "a tolerance" if self.tolerance else "a draft"
        if (self.tolerance or self.draft is not None) and not config.architecture.causal:
            cause = "this model has no teacher"
            cause = "one pass and a reranker do without it" if self.wants_student else cause
            raise UserError(f"{name} is for a teacher to verify, and {cause}")
        if (self.tolerance or self.draft) and not has_drafter:
            raise UserError(f"{name} needs a drafter, and this model has none: name one")
        if self.tolerance and self.width > 1:
            raise UserError("a tolerance is for greedy search, not a beam or several hypotheses")
