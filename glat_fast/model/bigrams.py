"""CTC and the bigram loss, from one projection.

The bigram loss rewards each of the target's bigrams wherever the collapsed output has it, where CTC
demands the whole target in order. So a student loses little for a word order of its own.
"""

from torch import Tensor

from glat_fast import ops
from glat_fast.model.ngrams import ngram_loss
from glat_fast.model.vocabulary import Projection
from glat_fast.ops._common.backends import choose
from glat_fast.ops._common.frames import Wanted, from_hidden
from glat_fast.ops._common.lattice import Lattice
from glat_fast.ops._common.projection import product_dtype
from glat_fast.ops.ctc_bigram_loss import bigram_loss


class Losses:
    """Of padded states. The blank is the last row of `words`, unless `blank` [1, D] replaces it."""

    def __init__(
        self,
        hidden: Tensor,
        lengths: Tensor,
        words: Projection,
        blank: Tensor | None,
        targets: Tensor,
        target_lengths: Tensor,
    ) -> None:
        vocab, self.backend = len(words.weight), choose(hidden.device)
        self.lattice = Lattice(targets.contiguous(), lengths, target_lengths, vocab - 1, vocab)
        weight = words.weight if blank is None else words.weight[:-1]
        wanted = Wanted.of(self.lattice, hidden.shape[1])
        dtype = product_dtype(hidden, self.backend)
        self.frames = from_hidden(self.backend, hidden, weight, words.bias, dtype, wanted, blank)

    def ctc(self) -> Tensor:
        """The sum over the rows that have a path."""
        targets, *lengths = self.lattice[:3]
        columns = 1 + (targets[:, :, None] == targets[:, None]).int().argmax(2)  # one for each word
        return ops.ctc_loss(
            self.frames.picked, columns, *lengths, blank=0, reduction="sum", zero_infinity=True
        )

    def bigram(self) -> Tensor:
        return bigram_loss(self.backend, self.frames, self.lattice)

    def ngram(self, order: int) -> Tensor:
        return ngram_loss(self.frames, self.lattice, order)
