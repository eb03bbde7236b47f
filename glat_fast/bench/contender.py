"""Someone else's function, to be checked and timed beside ours."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from glat_fast.bench.cases import Case
from glat_fast.bench.measure import Work
from glat_fast.errors import UserError


@dataclass(frozen=True)
class Contender:
    name: str
    function: Callable[..., Any]

    @classmethod
    def load(cls, name: str) -> "Contender":
        """As with `python -m`, the module may lie in the current folder."""
        module, _, attribute = name.partition(":")
        if not (module and attribute):
            raise UserError(f"--contender takes MODULE:FUNCTION, not {name!r}")
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)
        try:
            function = getattr(import_module(module), attribute)
        except Exception as error:  # whatever the module's own code raises
            raise UserError(f"--contender {name}: {type(error).__name__}: {error}") from None
        if not callable(function):
            raise UserError(f"--contender {name} is not a function")
        return cls(name, function)

    def work(self, case: Case) -> Work:
        """On copies of the inputs, so that it cannot spoil the others' results."""
        own = replace(case, args=tree_map_only(torch.Tensor, torch.clone, case.args))
        return own.work(self.function)
