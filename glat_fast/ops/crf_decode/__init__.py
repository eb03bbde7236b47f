from typing import NamedTuple

from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.chain import Chains, check_chains
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import choose
from glat_fast.ops.crf_decode import reference


class CrfPath(NamedTuple):
    tokens: Tensor
    score: Tensor


def crf_decode(
    scores: Tensor, ids: Tensor, left: Tensor, right: Tensor, lengths: Tensor, *, pad_id: int
) -> CrfPath:
    """The best of the paths that `crf_loss` sums, by Viterbi. A tie goes to the first candidate.

    Returns:
        tokens [B, T], padded with `pad_id`, and the path's score [B], which is not normalised.
    """
    backend, pad_id = choose(check.device_of("scores", scores)), check.integer("pad_id", pad_id)
    chains = Chains(*[x.detach() for x in check_chains(scores, ids, left, right, lengths, backend)])
    if backend == "reference":
        return CrfPath(*reference.crf_decode(chains, pad_id))
    return CrfPath(*_best_chain(backend, *chains, pad_id))


@kernel
def _best_chain(
    scores: Tensor, ids: Tensor, left: Tensor, right: Tensor, lengths: Tensor, pad_id: int
) -> tuple[Tensor, Tensor]:
    return ids.new_empty(ids.shape[:2]), scores.new_empty(scores.shape[0])
