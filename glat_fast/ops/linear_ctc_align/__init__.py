from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.lattice import check_lattice, check_pad_id, compact_scores
from glat_fast.ops._common.projection import check_projection
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_align import Alignment, best_path
from glat_fast.ops.linear_ctc_align import reference


def linear_ctc_align(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    *,
    blank: int,
    pad_id: int,
    bias: Tensor | None = None,
) -> Alignment:
    """`ctc_align` on `F.linear(hidden, weight, bias)`, computing only the columns that it reads."""
    backend = choose(check.device_of("hidden", hidden))
    dtype = check_projection(hidden, weight, bias, backend, dims=3)
    lattice = check_lattice(
        "hidden", hidden, weight.shape[0], targets, input_lengths, target_lengths, blank
    )
    pad_id = check_pad_id(pad_id, lattice)
    if backend == "reference":
        return Alignment(*reference.linear_ctc_align(hidden, weight, bias, lattice, pad_id))
    scores = compact_scores(hidden, weight, bias, lattice, dtype)
    return Alignment(*best_path(backend, scores, *lattice, True, pad_id))
