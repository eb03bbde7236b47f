"""A model with the options to run it under, in a form that a worker process can be sent."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from glat_fast.documents.handling import AS_IT_IS, Handling
from glat_fast.model import loading
from glat_fast.model.search import Search
from glat_fast.translation.engine import Engine
from glat_fast.translation.translator import Translator
from glat_fast.translation.windows import window_lines

PRETRAINED_CPU_WINDOW_LINES = 1024  # they are slow, and a kill loses the window in hand


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: loading.Name
    precision: str | None
    batch_tokens: int | None
    prefix: str | None = None
    shortlist: bool = True
    search: Search[Any] = field(default_factory=Search)  # with the reranker's name
    handling: Handling = AS_IT_IS

    def engine(self, device: torch.device) -> Engine:
        translator = Translator.load(
            self.model, device, self.precision, shortlist=self.shortlist, prefix=self.prefix
        )
        return translator.engine(self.search, self.batch_tokens, self.handling)

    def window_lines(self, device: torch.device) -> int:
        if device.type == "cpu" and loading.own_folder(self.model) is None:
            return PRETRAINED_CPU_WINDOW_LINES
        return window_lines(device.type)

    def identity(self) -> str:
        """What a resumed job may not change. `.resume` files hold it, so defaults add nothing."""
        if loading.own_folder(self.model) is None:
            scored = replace(self.search, beam=None).identity(loading.digest)
            return pretrained_identity(str(self.model), self.prefix, self.search.width) + scored
        notes = "" if self.shortlist else " without a shortlist"
        notes += "" if self.prefix is None else f" with the prefix {self.prefix!r}"
        search = self.search.settled(*loading.search_limits(self.model))
        return loading.digest(self.model) + notes + search.identity(loading.digest)


def pretrained_identity(name: str, prefix: str | None, beam: int) -> str:
    return f"{name} with the prefix {prefix!r} and a beam of {beam}"
