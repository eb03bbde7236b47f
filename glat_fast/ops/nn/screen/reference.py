"""Which words are a row's candidates. That follows from the row's own scores alone.

Sorting all the scores would cost more than computing them. So word `i` joins group `i % groups`,
and the two best of each group are finalists: a kernel finds those with elementwise maxima, and
stores nothing else. Neighbouring ids, which are often equally common, fall into different groups.
Bisection then finds the lowest threshold, within REACH of the best score, that at most `count`
finalists reach. A finalist is kept as a key: its score, with its place in the lowest five bits.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast._C import GROUP_WORDS, STRIP

REACH, HALVINGS = 16.0, 10  # in nats, and so to a 64th of one
CLOSED = -1e30  # the score of a word that is kept out: finite, so that it can be a key


def group_count(vocab: int) -> int:
    """Whole strips of them."""
    return -(-vocab // (GROUP_WORDS * STRIP)) * STRIP


def candidates(scores: Tensor, count: int) -> Tensor:
    """A mask, from fp32 scores [N, V]. Of more than `count` that tie for the best, any are left."""
    vocab, groups = scores.shape[1], group_count(scores.shape[1])
    padded = F.pad(scores.clamp(min=CLOSED), (0, groups * GROUP_WORDS - vocab), value=CLOSED)
    places = torch.arange(GROUP_WORDS, dtype=torch.int32, device=scores.device)[:, None]
    bits = padded.view(torch.int32).unflatten(1, (GROUP_WORDS, groups))
    keys = (bits & -GROUP_WORDS | places).view(torch.float32)
    keys = keys.where(keys >= keys.topk(2, 1).values[:, 1:], -torch.inf).flatten(1)[:, :vocab]
    least = keys.amax(1, keepdim=True)
    for halving in range(1, HALVINGS + 1):
        lower = least - REACH / 2**halving
        least = least.where((keys >= lower).sum(1, keepdim=True) > count, lower)
    return keys >= least


def best_candidate(logits: Tensor, scores: Tensor, count: int) -> Tensor:
    return logits.masked_fill(~candidates(scores, count), -torch.inf).argmax(1)
