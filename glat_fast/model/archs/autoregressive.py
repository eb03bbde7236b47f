"""at: the left-to-right model, with greedy and beam search over a cache."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import ops
from glat_fast.model.archs.base import Architecture
from glat_fast.model.config import GLATConfig
from glat_fast.model.layers import Cache
from glat_fast.model.objective import Objective, Sums, cross_entropy
from glat_fast.model.packing import PAD, Packing, Source, left_aligned, send
from glat_fast.model.search import Search
from glat_fast.model.vocabulary import Projection
from glat_fast.ops._network.attention.layout import Spans

if TYPE_CHECKING:
    from glat_fast.model.network import GLAT
    from glat_fast.model.reranker import Reranker

LENGTH_RATIO, LENGTH_MARGIN = 2, 10  # of a source's length: a search that loops ends there


class Autoregressive(Architecture):
    causal = True
    search_options = ("beam",)
    teacher_search = Search(beam=4)

    def writes_marker(self, config: GLATConfig) -> bool:
        return config.end_id is None

    def max_target(self, config: GLATConfig) -> int:
        return config.max_positions - 1

    def loss(self, net: GLAT, source: Tensor, target: Tensor, objective: Objective) -> Sums:
        hidden, labels, _ = teacher_forced(net, source, target)
        return Sums.of(*cross_entropy(hidden, _words(net), labels, objective.label_smoothing))

    def search(self, net: GLAT, source: Tensor, search: Search[Reranker]) -> tuple[Tensor, Tensor]:
        context = net.encode(source)
        words = greedy(net, context) if search.beam == 1 else beam_search(net, context, search.beam)
        lengths = (words != PAD).sum(1)
        return words[:, : int(lengths.max())], lengths


def teacher_forced(net: GLAT, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Packing]:
    """The packed states that predict `target` and then its end, and those labels."""
    context = net.encode(source)
    labels, lengths = left_aligned(F.pad(target, (0, 1), value=net.end_id))
    rows, labels = net.packing(lengths), send(labels, net.embedding.device)
    inputs = net.embed(F.pad(labels[:, :-1], (1, 0), value=net.start_id))
    return net.decode(inputs, rows, context), rows.pack(labels), rows


def score(net: GLAT, source: Tensor, candidates: Tensor) -> Tensor:
    """The mean log-probability of each candidate's tokens. Each source has as many, in a row."""
    (hidden, labels, rows), (weight, bias) = teacher_forced(net, source, candidates), _words(net)
    losses = ops.linear_cross_entropy(hidden, weight, labels, bias=bias, reduction="none")
    return -rows.pad(losses).sum(1) / rows.lengths


def _words(net: GLAT) -> Projection:
    words = net.projection()
    return words if net.end_id == net.marker else words.rows(slice(net.marker))


class _Steps:
    """Decodes one word for each live row. A sentence has `width` rows until it is dropped."""

    def __init__(self, net: GLAT, source: Source, width: int) -> None:
        self._net, self._source, self._width = net, source, width
        self._caches = [Cache() for _ in source.memories]
        sizes = source.device_lengths
        self.limits = (LENGTH_RATIO * sizes + LENGTH_MARGIN).clamp(max=net.config.max_target)
        self.most = int(self.limits.max())
        self.live = torch.arange(len(sizes), device=sizes.device)  # the sentences
        self.words = 0
        self._lay_out()

    def decode(self, last: Tensor) -> Tensor:
        net, source = self._net, self._source
        positions = torch.full_like(last, self.words)
        x = net.placed(net.embed(last), positions)
        self.words += 1
        own = Spans(self._counting, self._counting * self.words, 1, self.words)
        keys = source.packing
        cross = Spans(self.rows.offsets, keys.offsets, self._width, keys.longest)
        return net.decoder(x, positions, own, cross, source.memories, caches=self._caches)

    def keep(self, sentences: Tensor, rows: Tensor) -> None:
        """Go on with these of the live sentences, whose rows follow these of the last step's."""
        for cache in self._caches:
            cache.keep(rows)
        if len(sentences) < len(self.live):
            self.live = self.live[sentences]
            self._lay_out()

    def _lay_out(self) -> None:
        rows = torch.zeros_like(self.limits).index_fill_(0, self.live, self._width)
        self.rows = Packing.of(rows, rows.device)
        self._counting = torch.arange(len(self.live) * self._width + 1, device=rows.device)


def greedy(net: GLAT, source: Source) -> Tensor:
    """Padded ids."""
    steps = _Steps(net, source, 1)
    ids = steps.live.new_full((len(steps.live), steps.most), PAD)
    last = torch.full_like(steps.live, net.start_id)
    while True:
        last = net.best(steps.decode(last), steps.rows, source)
        ids[steps.live, steps.words - 1] = last
        going = ((last != net.end_id) & (steps.limits[steps.live] > steps.words)).nonzero()[:, 0]
        if len(going) == 0:
            return ids.masked_fill_(ids == net.end_id, PAD)
        if len(going) < len(last):
            steps.keep(going, going)
            last = last[going]


def beam_search(net: GLAT, source: Source, width: int) -> Tensor:
    """Padded ids of the ended translation with the best mean log-probability.

    One ends when the end id is among a step's `width` best continuations, and a sentence's search
    stops once `width` have ended.
    """
    steps, (weight, bias), bans = _Steps(net, source, width), _words(net), net.vocabulary.bans
    count, device = len(steps.live), steps.live.device
    best = steps.live.new_full((count, steps.most), PAD)
    best_score, ended = (
        torch.full((count,), -torch.inf, device=device),
        torch.zeros_like(steps.live),
    )
    prefixes = steps.live.new_full((count * width, 1), net.start_id)
    totals = F.pad(torch.zeros(count, 1, device=device), (0, width - 1), value=-torch.inf)
    while True:
        live = steps.live
        logits = F.linear(steps.decode(prefixes[:, -1]), weight, bias)
        log_probs = logits.log_softmax(1, dtype=torch.float32)
        if bans is not None:
            log_probs += bans[: len(weight)]
        closed = totals + log_probs[:, net.end_id].view(-1, width)
        log_probs[:, net.end_id] = -torch.inf
        word_scores, words = log_probs.topk(min(width, len(weight) - 1))
        options = (totals.view(-1, 1) + word_scores).view(len(live), -1)
        totals, picks = options.topk(width)

        at_limit = steps.limits[live] < steps.words
        cut = torch.cat([totals, closed], 1).topk(width).values[:, -1:]
        closed.masked_fill_((closed < cut) & ~at_limit[:, None], -torch.inf)
        ended[live] += closed.isfinite().sum(1)
        first_rows = width * torch.arange(len(live), device=device)
        top, row = (closed / steps.words).max(1)
        better = (top > best_score[live]).nonzero()[:, 0]
        best_score[live[better]] = top[better]
        rows = (first_rows + row)[better]
        best[live[better]] = F.pad(prefixes[rows, 1:], (0, steps.most + 1 - steps.words), value=PAD)

        going = ((ended[live] < width) & ~at_limit).nonzero()[:, 0]
        if len(going) == 0:
            return best
        parents = (first_rows[:, None] + picks // words.shape[1])[going].flatten()
        added = words.view(len(live), -1).gather(1, picks)[going]
        prefixes, totals = torch.cat([prefixes[parents], added.view(-1, 1)], 1), totals[going]
        steps.keep(going, parents)
