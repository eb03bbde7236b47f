import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import choose
from glat_fast.ops.edit_distance import reference

KINDS = ("levenshtein", "lcs")


def edit_distance(
    a: Tensor, b: Tensor, a_lengths: Tensor, b_lengths: Tensor, *, kind: str = "levenshtein"
) -> Tensor:
    """[B]: the distance between each row of the ids `a` [B, S] and of `b` [B, T].

    "levenshtein" counts insertions, deletions and substitutions. "lcs" is the longer row's length,
    less that of the longest common subsequence.
    """
    device = check.device_of("a", a)
    backend = choose(device)
    a = check.ids("a", a, 2, device)
    b = check.ids("b", b, (a.shape[0], None), device)
    check.positions("a", a.shape[1])
    check.positions("b", b.shape[1])
    a_lengths = check.ids("a_lengths", a_lengths, (a.shape[0],), device)
    b_lengths = check.ids("b_lengths", b_lengths, (a.shape[0],), device)
    lcs = check.choice("kind", kind, KINDS) == 1
    if backend == "reference":
        return reference.edit_distance(a, b, a_lengths, b_lengths, lcs)
    return _edit_distance(backend, a, b, a_lengths, b_lengths, lcs)[0]


@kernel
def _edit_distance(
    a: Tensor, b: Tensor, a_lengths: Tensor, b_lengths: Tensor, lcs: bool
) -> tuple[Tensor]:
    return (torch.empty_like(a_lengths),)
