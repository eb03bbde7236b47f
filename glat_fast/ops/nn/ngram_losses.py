"""CTC and the n-gram losses, from one projection.

The bigram loss rewards each of the target's bigrams wherever the collapsed output has it, where CTC
demands the whole target in order. So a student loses little for a word order of its own. Where a
word takes several pieces, a bigram hardly sees that one is missing, and longer n-grams do.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.ops._common.frames import Frames, Wanted, from_hidden
from glat_fast.ops._common.lattice import Lattice, before
from glat_fast.ops._common.projection import product_dtype
from glat_fast.ops.backends import choose
from glat_fast.ops.ctc_bigram_loss import bigram_loss
from glat_fast.ops.ctc_loss import ctc_loss


def gathered(
    hidden: Tensor,
    lengths: Tensor,
    words: tuple[Tensor, Tensor | None],
    last: Tensor | None,
    ids: Tensor,
) -> Tensor:
    """`ops.linear_gather`, but within `lengths`, and with any `last` row of the weight apart."""
    return _frames(hidden, words, last, Wanted(ids, before(lengths, hidden.shape[1]), -1)).picked.mT


def _frames(
    hidden: Tensor, words: tuple[Tensor, Tensor | None], last: Tensor | None, wanted: Wanted
) -> Frames:
    (weight, bias), backend = words, choose(hidden.device)
    weight, dtype = weight if last is None else weight[:-1], product_dtype(hidden, backend)
    return from_hidden(backend, hidden, weight, bias, dtype, wanted, last)


class Losses:
    """Of padded states. The blank is the last row of `words`, unless `blank` [1, D] replaces it."""

    def __init__(
        self,
        hidden: Tensor,
        lengths: Tensor,
        words: tuple[Tensor, Tensor | None],
        blank: Tensor | None,
        targets: Tensor,
        target_lengths: Tensor,
    ) -> None:
        vocab, self.backend = len(words[0]), choose(hidden.device)
        self.lattice = Lattice(targets.contiguous(), lengths, target_lengths, vocab - 1, vocab)
        self.frames = _frames(hidden, words, blank, Wanted.of(self.lattice, hidden.shape[1]))

    def ctc(self) -> Tensor:
        """The sum over the rows that have a path."""
        targets, *lengths = self.lattice[:3]
        columns = 1 + (targets[:, :, None] == targets[:, None]).int().argmax(2)  # one for each word
        return ctc_loss(
            self.frames.picked, columns, *lengths, blank=0, reduction="sum", zero_infinity=True
        )

    def bigram(self) -> Tensor:
        return bigram_loss(self.backend, self.frames, self.lattice)

    def ngram(self, order: int) -> Tensor:
        return ngram_loss(self.frames, self.lattice, order)


def ngram_loss(frames: Frames, lattice: Lattice, order: int) -> Tensor:
    """1 less the batch's F1 between the n-grams expected in the output and those of the targets."""
    live = before(lattice.input_lengths, frames.picked.shape[1])
    probs = frames.picked.exp() * live[..., None]
    targets, blank = lattice.targets, probs[..., :1]
    starts = max(0, targets.shape[1] - order + 1)
    real = before(lattice.target_lengths - order + 1, starts)

    def nth(x: Tensor, n: int) -> Tensor:
        """For each n-gram of the targets, the column of its nth token."""
        return x[..., n : n + starts]

    # [B, T, starts]: the chance that an n-gram has been written up to its nth token, and that this
    # frame begins that token, holds it, or is a blank after it.
    begins = holds = nth(probs, 1)
    alike = nth(targets, 0)[:, :, None] == nth(targets, 0)[:, None]
    for n in range(1, order):
        token, own = nth(targets, n), nth(probs, n + 1)
        after = _scan(blank, _delayed(holds, 1) * blank)
        begins = _delayed(after + holds * (token != nth(targets, n - 1))[:, None], 1) * own
        holds = _scan(own, begins) if n < order - 1 else begins
        alike &= token[:, :, None] == token[:, None]

    share = begins.sum(1) / (alike & real[:, None]).sum(2).clamp(min=1)
    match = (share.clamp(max=1) * real).sum()
    written = ((1 - blank[..., 0] - frames.repeats) * live).sum(1)
    total = (written - order + 1).relu().sum() + real.sum()
    return torch.where(total == 0, 0, 1 - 2 * match / torch.where(total == 0, 1, total))


def _delayed(x: Tensor, frames: int) -> Tensor:
    return F.pad(x[:, :-frames], (0, 0, frames, 0))


def _scan(kept: Tensor, added: Tensor) -> Tensor:
    """y[t] = kept[t] y[t - 1] + added[t], over the frames in strides that double."""
    stride = 1
    while stride < added.shape[1]:
        added = torch.addcmul(added, kept, _delayed(added, stride))
        kept, stride = kept * _delayed(kept, stride), 2 * stride
    return added
