from typing import NamedTuple

import torch
from torch import Tensor

from glat_fast.ops._common import checks as check
from glat_fast.ops._common.kernel import kernel
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_draft import reference
from glat_fast.ops.ngram_lm import NGramLM


class Tree(NamedTuple):
    tokens: Tensor
    parents: Tensor
    positions: Tensor
    sizes: Tensor


def ctc_draft(
    log_prob: Tensor,
    indices: Tensor,
    lengths: Tensor,
    prefix: Tensor,
    prefix_lengths: Tensor,
    size: int,
    *,
    blank: int,
    pad_id: int,
    lm: NGramLM | None = None,
    lm_weight: float = 0.35,
    temperature: float = 1.0,
) -> Tree:
    """A tree of the `size` likeliest continuations of each row's prefix, under a CTC lattice.

    Args:
        log_prob, indices: [B, T, k], each frame's best tokens, as from `linear_topk`.
        prefix: [B, P], the tokens so far. The lattice need not be able to write them.

    Returns:
        tokens, parents and positions [B, 1 + size], and sizes [B]: the tokens drafted. Node 0 is
        the prefix's last token, or `pad_id`, and its position is the prefix's length. A parent
        comes before its children. Node 0 and any unused node have the parent -1.
    """
    device = check.device_of("log_prob", log_prob)
    backend = choose(device)
    check.floats("log_prob", log_prob, 3, device, backend)
    check.positions("log_prob", log_prob.shape[1])
    batch = log_prob.shape[0]
    lattice = (
        log_prob.detach().contiguous(),
        check.ids("indices", indices, log_prob.shape, device),
        check.ids("lengths", lengths, (batch,), device),
    )
    written = (
        check.ids("prefix", prefix, (batch, None), device),
        check.ids("prefix_lengths", prefix_lengths, (batch,), device),
    )
    if not 0 <= (size := check.integer("size", size)) < check.MAX_NODES:
        raise ValueError(f"size must lie between 0 and {check.MAX_NODES - 1}, not {size}")
    if not 0 <= (blank := check.integer("blank", blank)) < 2**31:
        raise ValueError(f"blank is {blank}, outside the vocabulary")
    if not (lm is None or isinstance(lm, NGramLM)):
        raise TypeError(f"lm must be an NGramLM, not {type(lm).__name__}")
    ids = blank, check.integer("pad_id", pad_id)
    tables = (None,) * 4 if lm is None else (*lm.tables_on(device), lm.guesses_on(device))
    weights = (
        check.number("lm_weight", lm_weight, 0, 100),
        check.number("temperature", temperature, 0.01, 100),
        *(reference.SKIP, reference.STAY, reference.JUMP, reference.GUESS, reference.AGAIN),
    )
    return Tree(*_draft_tree(backend, *lattice, *written, size, *ids, *tables, *weights))


@kernel
def _draft_tree(
    log_prob: Tensor,
    indices: Tensor,
    lengths: Tensor,
    prefix: Tensor,
    prefix_lengths: Tensor,
    size: int,
    blank: int,
    pad_id: int,
    by_id: Tensor | None,
    links: Tensor | None,
    weights: Tensor | None,
    guesses: Tensor | None,
    lm_weight: float,
    temperature: float,
    skip: float,
    stay: float,
    jump: float,
    guess: float,
    again: float,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    tokens = prefix.new_empty((prefix.shape[0], size + 1))
    return tokens, torch.empty_like(tokens), torch.empty_like(tokens), torch.empty_like(lengths)
