from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.frames import Wanted, from_hidden
from glat_fast.ops._common.lattice import check_lattice
from glat_fast.ops._common.projection import check_projection
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_bigram_loss import bigram_loss


def linear_ctc_bigram_loss(
    hidden: Tensor,
    weight: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    *,
    blank: int,
    bias: Tensor | None = None,
) -> Tensor:
    """`ctc_bigram_loss` on the log-softmax of `F.linear(hidden, weight, bias)`.

    `hidden` is [B, T, D], `weight` [V, D] and `targets` [B, S]. It never holds all the logits.
    """
    backend = choose(check.device_of("hidden", hidden))
    dtype = check_projection(hidden, weight, bias, backend, dims=3)
    lattice = check_lattice(
        "hidden", hidden, weight.shape[0], targets, input_lengths, target_lengths, blank
    )
    frames = from_hidden(backend, hidden, weight, bias, dtype, Wanted.of(lattice, hidden.shape[1]))
    return bigram_loss(backend, frames, lattice)
