import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.lattice import Lattice
from glat_fast.ops.ctc_align.reference import ctc_align


def linear_ctc_align(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, lattice: Lattice, pad_id: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    return ctc_align(F.linear(hidden, weight, bias).detach(), lattice, pad_id)
