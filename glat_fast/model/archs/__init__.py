"""The architectures. Each is imported on first use, so that their names need no torch."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from glat_fast.model.archs.base import Architecture


class Entry(NamedTuple):
    module: str
    kind: str
    upsampling: tuple[float, float] = 1, 3  # the least and the most


TABLE = {
    "glat-ctc": Entry("ctc", "GlancingCTC"),
    "glat": Entry("length", "Glancing"),
    "ctc": Entry("ctc", "CTC"),
    "nat": Entry("length", "LengthFirst"),
    "mask-predict": Entry("mask_predict", "MaskPredict"),
    "at": Entry("autoregressive", "Autoregressive"),
    "dag": Entry("dag", "DAG", upsampling=(4, 8)),
}


@cache
def named(name: str) -> "Architecture":
    entry = TABLE[name]
    return getattr(import_module(f"{__name__}.{entry.module}"), entry.kind)()
