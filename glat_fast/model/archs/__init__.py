"""The architectures. Each is imported on first use, so that their names need no torch."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glat_fast.model.archs.base import Architecture

TABLE = {
    "glat-ctc": ("ctc", "GlancingCTC"),
    "glat": ("length", "Glancing"),
    "ctc": ("ctc", "CTC"),
    "nat": ("length", "LengthFirst"),
    "mask-predict": ("mask_predict", "MaskPredict"),
    "at": ("autoregressive", "Autoregressive"),
}


@cache
def named(name: str) -> "Architecture":
    module, kind = TABLE[name]
    return getattr(import_module(f"{__name__}.{module}"), kind)()
