"""The network's kernels, and all else of the ops' that the package uses. It is not public."""

from glat_fast.ops._common import checks
from glat_fast.ops._common.checks import MAX_NODES, MAX_POSITIONS
from glat_fast.ops._common.frames import Wanted, from_scores
from glat_fast.ops._common.lattice import before
from glat_fast.ops._common.memory import empty
from glat_fast.ops._common.projection import CPU_HAS_BF16
from glat_fast.ops._common.random import draw_seed

__all__ = [
    "CPU_HAS_BF16",
    "MAX_NODES",
    "MAX_POSITIONS",
    "Wanted",
    "before",
    "checks",
    "draw_seed",
    "empty",
    "from_scores",
]
