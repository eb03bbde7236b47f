"""The module whose int8 kernels run. Both have the same functions, which fill their outputs."""

from types import ModuleType

import torch

from glat_fast import _C
from glat_fast.ops.backends import choose
from glat_fast.ops.nn.int8 import reference

_CPU = torch.device("cpu")


def kernels() -> ModuleType:
    return reference if choose(_CPU) == "reference" else _C
