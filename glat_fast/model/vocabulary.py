"""The output layer: from the decoder's states to ids, over all the words or over a shortlist."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glat_fast import ops
from glat_fast.model.config import NetworkConfig
from glat_fast.model.packing import PAD, Packing
from glat_fast.model.screen import Screen
from glat_fast.ops.nn.screen import screened_argmax

CANDIDATES = 16  # for each source piece


class Projection(NamedTuple):
    """The arguments of F.linear that give logits."""

    weight: Tensor
    bias: Tensor | None

    def rows(self, ids: Tensor | slice) -> "Projection":
        return Projection(self.weight[ids], None if self.bias is None else self.bias[ids])

    def logit(self, hidden: Tensor, ids: Tensor) -> Tensor:
        """Of one id for each row of `hidden`, in fp32."""
        weight, bias = self.rows(ids)
        product = (hidden.float() * weight).sum(1)
        return product if bias is None else product + bias


class Vocabulary(nn.Module):
    """A shortlist opens the common words to every sentence, and the candidates of its own pieces.

    A batch's sentences never share candidates, so none depends on its neighbours.
    """

    common: Tensor | None
    candidates: Tensor
    bans: Tensor | None

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        form, rows, width = config.form, config.vocab_size + 1, config.width
        self.marker, writes_marker = config.vocab_size, config.writes_marker
        self.size = config.vocab_size + writes_marker  # of the ids that a search can write
        self.weight = None if form.tied else random_rows(rows, width)
        self.bias = nn.Parameter(torch.zeros(rows)) if form.output_bias else None
        self.blank = random_rows(1, width) if form.own_blank else None
        common = bans = None
        self._banned = len(config.suppressed)
        if config.shortlist:
            common = F.pad(torch.arange(config.shortlist), (0, writes_marker), value=self.marker)
            self.register_buffer("candidates", torch.full((rows, CANDIDATES), PAD))
        self.register_buffer("common", common)
        if config.suppressed:
            bans = torch.zeros(rows).index_fill_(0, torch.tensor(config.suppressed), -torch.inf)
        self.register_buffer("bans", bans, persistent=False)
        self.screen: Screen | None = None  # a stored model may bring one

    def projection(self, embedding: Tensor, searching: bool = False) -> Projection:
        """For every id but a blank that has a row apart. A search never picks a suppressed one."""
        bias: Tensor | None = self.bias
        if searching and self.bans is not None:
            bias = self.bans if bias is None else bias + self.bans
        return Projection(embedding if self.weight is None else self.weight, bias)

    def with_blank(self, projection: Projection) -> Projection:
        """Completes a projection whose last row is the marker's. That may copy it."""
        if self.blank is None:
            return projection
        return projection._replace(weight=torch.cat([projection.weight[:-1], self.blank]))

    def forward(self, hidden: Tensor, embedding: Tensor, rows: Packing, source: Tensor) -> Tensor:
        """The best id for each of the packed rows of `hidden`. `source` holds padded ids."""
        words, apart = self.projection(embedding, searching=True), self.blank is not None
        if self.common is None:
            best = ops.linear_argmax(hidden, *words.rows(slice(self.size - apart)))
        else:
            common = self.common[: len(self.common) - apart]  # the marker comes last
            best = common[ops.linear_argmax(hidden, *words.rows(common))]
            best = self._or_own(best, hidden, words, rows, self.own(source))
        if self.blank is None:
            return best
        blank = (hidden.float() * self.blank).sum(1) + (0 if words.bias is None else words.bias[-1])
        return torch.where(blank > words.logit(hidden, best), self.marker, best)

    def topk(
        self, hidden: Tensor, embedding: Tensor, rows: Packing, source: Tensor | None, k: int
    ) -> tuple[Tensor, Tensor]:
        """Each row's `k` best ids, as from `ops.linear_topk`. Only int8 keeps to a shortlist."""
        weight, bias = self.with_blank(self.projection(embedding)).rows(slice(self.size))
        log_probs, ids = ops.linear_topk(hidden, weight, min(k + self._banned, self.size), bias)
        if self.bans is None:
            return log_probs, ids
        log_probs, places = (log_probs + self.bans[ids]).topk(min(k, self.size))
        return log_probs, ids.gather(1, places)

    def greedy(
        self, hidden: Tensor, embedding: Tensor, rows: Packing, source: Tensor, scoring: bool
    ) -> tuple[Tensor | None, Tensor]:
        """The ids that greedy search writes, after their log-probabilities if `scoring`."""
        read = hidden, embedding, rows, source
        top, best = (x[:, 0] for x in self.topk(*read, 1)) if scoring else (None, None)
        if self.screen is None or not self.screen.suits(hidden):
            return top, self(*read) if best is None else best
        words = self.projection(embedding, searching=True).rows(slice(self.size))
        chosen = screened_argmax(hidden, *words, self.screen.factors)
        if top is None or best is None:
            return None, chosen
        return top + (words.logit(hidden, chosen) - words.logit(hidden, best)), chosen

    def own(self, source: Tensor) -> Tensor:
        """[B, slots]: each sentence's candidates. The marker has none, and stands for padding."""
        pieces = torch.where(source < 0, self.marker, source)
        return F.embedding(pieces, self.candidates).flatten(1)

    @staticmethod
    def _or_own(
        best: Tensor, hidden: Tensor, words: Projection, rows: Packing, own: Tensor
    ) -> Tensor:
        weight, bias = words.rows(own.clamp(min=0))
        scores = rows.pad(hidden) @ weight.mT
        if bias is not None:
            scores += bias[:, None]
        score, slot = scores.masked_fill_(own[:, None] < 0, -torch.inf).max(2)
        better = rows.pack(score) > words.logit(hidden, best)
        return torch.where(better, rows.pack(own.gather(1, slot)), best)


def random_rows(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.normal_(torch.empty(count, width), std=width**-0.5))
