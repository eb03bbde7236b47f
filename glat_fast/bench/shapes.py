"""The sizes at which the ops are timed."""

from typing import NamedTuple

import torch

from glat_fast.errors import UserError
from glat_fast.ops._common.checks import MAX_POSITIONS


class Shape(NamedTuple):
    """A batch of GLAT + CTC. The ops that work on words get half as many positions as frames."""

    batch: int
    frames: int
    targets: int
    width: int
    vocab: int

    @classmethod
    def parse(cls, text: str) -> "Shape":
        try:
            shape = cls(*map(int, text.split(",")))
        except (TypeError, ValueError):
            raise UserError(f"--shape takes five numbers, as B,T,S,D,V, not {text!r}") from None
        if min(shape) < 1 or shape.vocab < 2:
            raise UserError(f"--shape needs sizes of at least 1, and V of at least 2, not {text}")
        if not 2 * shape.targets <= shape.frames <= MAX_POSITIONS:
            raise UserError(f"--shape needs T between 2 x S and {MAX_POSITIONS}, not {text}")
        return shape


TINY = Shape(64, 32, 16, 128, 4000)
BASE = Shape(128, 64, 30, 512, 32000)
SWEEP = [
    *(TINY._replace(batch=batch) for batch in (1, 8, 64, 512)),
    *(TINY._replace(batch=8, frames=frames, targets=frames // 2) for frames in (128, 512)),
    TINY._replace(batch=8, width=1024),
    TINY._replace(batch=8, vocab=64000),
]


def training_shapes(op: str, device: torch.device) -> list[Shape]:
    """A step of each preset. `base` is cut down where it would keep a CPU busy for minutes."""
    if op in ("ctc_align", "ctc_loss"):
        return [TINY, BASE._replace(vocab=TINY.vocab)]
    if op.startswith("linear") and device.type == "cpu":
        return [TINY, BASE._replace(batch=8)]
    return [TINY, BASE]
