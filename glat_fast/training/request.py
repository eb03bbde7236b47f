from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glat_fast.training.inputs import Inputs
from glat_fast.training.text import Text

if TYPE_CHECKING:
    from glat_fast.model.parts import Parts


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a command asks of a run."""

    out: Path
    resume: bool
    given: dict[str, Any]  # the fields of Settings that were asked for
    shape: dict[str, Any]  # and those of GLATConfig
    inputs: Inputs = field(default_factory=Inputs)
    init: "Callable[[Text], Parts] | None" = None  # makes the model that a new run starts from
