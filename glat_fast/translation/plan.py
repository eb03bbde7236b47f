"""A model with the options to run it under, in a form that a worker process can be sent."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from glat_fast.documents.handling import AS_IT_IS, Handling
from glat_fast.errors import UserError
from glat_fast.model import folder, loading
from glat_fast.model.search import Search
from glat_fast.translation.engine import Engine
from glat_fast.translation.origin import Origin
from glat_fast.translation.translator import Translator, built
from glat_fast.translation.windows import window_lines

PRETRAINED_CPU_WINDOW_LINES = 1024  # they are slow, and a kill loses the window in hand


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: str | None
    precision: str | None
    batch_tokens: int | None
    prefix: str | None = None
    shortlist: bool = True
    drafter: str | None = None
    search: Search[Any] = field(default_factory=Search)  # with the reranker's name
    handling: Handling = AS_IT_IS

    def translator(self, device: torch.device | str | None) -> Translator:
        origin = Origin(
            name=self.model,
            device=device,
            precision=self.precision,
            shortlist=self.shortlist,
            prefix=self.prefix,
            drafter=None if self.drafter is None else Origin(name=self.drafter, with_teacher=False),
            with_teacher=self.drafter is not None or not self.search.wants_student,
        )
        return built(origin)

    def engine(self, device: torch.device) -> Engine:
        return self.translator(device).engine(self.search, self.batch_tokens, self.handling)

    def window_lines(self, device: torch.device) -> int:
        if device.type == "cpu" and loading.own_folder(self.model) is None:
            return PRETRAINED_CPU_WINDOW_LINES
        return window_lines(device.type)

    def as_begun(self, identity: str) -> "Plan":
        """For a job from before folders had teachers, which needed no flag to take one pass."""
        alone = replace(self, search=replace(self.search, one_pass=True))
        with suppress(UserError):
            return alone if alone.identity() == identity else self
        return self

    def identity(self) -> str:
        """What a resumed job may not change. `.resume` files hold it, so defaults add nothing."""
        search, student = self.search, self.search.wants_student
        if self.drafter is not None and student:
            return replace(self, model=self.drafter, drafter=None, prefix=None).identity()
        drafted = ""
        if self.drafter is not None and search.tolerance:
            drafted = f" by {loading.digest(self.drafter, with_teacher=False)}"
        if (path := loading.own_folder(self.model)) is None:
            scored = replace(search, beam=None).identity(loading.digest) + drafted
            return pretrained_identity(str(self.model), self.prefix, search.width) + scored
        notes = "" if self.shortlist else " without a shortlist"
        notes += "" if self.prefix is None else f" with the prefix {self.prefix!r}"
        config, _, ranking, teacher = folder.read_config(path)
        if teacher is not None and not student:
            config, ranking = teacher, {}
        search = search.settled(config, ranking.get("beam", 1), bool(teacher or self.drafter))
        return folder.digest(path, not student) + notes + search.identity(loading.digest) + drafted


def pretrained_identity(name: str, prefix: str | None, beam: int) -> str:
    return f"{name} with the prefix {prefix!r} and a beam of {beam}"
