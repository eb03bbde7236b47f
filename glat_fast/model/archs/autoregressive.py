"""at: the left-to-right model, with greedy and beam search over a cache."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import ops
from glat_fast.model.archs.base import Architecture
from glat_fast.model.archs.stepping import Steps
from glat_fast.model.config import GLATConfig
from glat_fast.model.found import Found
from glat_fast.model.objective import Objective, Sums, cross_entropy
from glat_fast.model.packing import PAD, Packing, Source, left_aligned, send
from glat_fast.model.search import Search
from glat_fast.model.vocabulary import Projection

if TYPE_CHECKING:
    from glat_fast.model.network import GLAT
    from glat_fast.model.reranker import Reranker


class Autoregressive(Architecture):
    causal = True
    search_options = ("beam", "n_best", "scores")
    teacher_search = Search(beam=4)

    def writes_marker(self, config: GLATConfig) -> bool:
        return config.end_id is None

    def max_target(self, config: GLATConfig) -> int:
        return config.max_positions - 1

    def loss(self, net: GLAT, source: Tensor, target: Tensor, objective: Objective) -> Sums:
        hidden, labels, _ = teacher_forced(net, source, target)
        return Sums.of(*cross_entropy(hidden, _words(net), labels, objective.label_smoothing))

    def search(self, net: GLAT, source: Source, search: Search[Reranker]) -> Found:
        if search.width == 1 and search.n_best is None:
            words, merits = greedy(net, source), None
        else:
            words, merits = beam_search(net, source, search.width, search.kept)
        lengths = (words != PAD).sum(1)
        scores = None if merits is None else merits * (lengths + 1)
        return Found(words[:, : int(lengths.max())], lengths, None, scores, merits)


def teacher_forced(net: GLAT, source: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Packing]:
    """The packed states that predict `target` and then its end, and those labels."""
    context = net.encode(source)
    labels, lengths = left_aligned(F.pad(target, (0, 1), value=net.end_id))
    rows, labels = net.packing(lengths), send(labels, net.embedding.device)
    inputs = net.embed(F.pad(labels[:, :-1], (1, 0), value=net.start_id))
    return net.decode(inputs, rows, context), rows.pack(labels), rows


def score(net: GLAT, source: Tensor, candidates: Tensor) -> Tensor:
    """The mean log-probability of each candidate's tokens. Each source has as many, in a row."""
    (hidden, labels, rows), words = teacher_forced(net, source, candidates), _words(net)
    if net.quantised:  # the best word's log-probability, and the label's distance from that word
        top, best = (x[:, 0] for x in net.leaders(hidden, rows, None, 1))
        log_probs = top + words.logit(hidden, labels) - words.logit(hidden, best)
    else:
        log_probs = -ops.linear_cross_entropy(
            hidden, words.weight, labels, bias=words.bias, reduction="none"
        )
    return rows.pad(log_probs).sum(1) / rows.lengths


def _words(net: GLAT) -> Projection:
    words = net.projection()
    return words if net.end_id == net.marker else words.rows(slice(net.marker))


def greedy(net: GLAT, source: Source) -> Tensor:
    """Padded ids."""
    steps = Steps(net, source, 1, lambda hidden, rows: net.best(hidden, rows, source))
    ids = steps.live.new_full((len(steps.live), steps.most), PAD)
    last, limits = steps.take(net.start_id), steps.limits.tolist()
    while True:
        ids[steps.live, steps.words - 1] = last
        rows = enumerate(zip(last.tolist(), limits, strict=True))
        going = [row for row, (word, limit) in rows if word != net.end_id and limit > steps.words]
        if not going:
            return ids.masked_fill_(ids == net.end_id, PAD)
        if len(going) < len(limits):
            steps.keep(kept := last.new_tensor(going), kept)
            last, limits = last[kept], [limits[row] for row in going]
        last = steps.take(last)


def beam_search(net: GLAT, source: Source, width: int, kept: int) -> tuple[Tensor, Tensor]:
    """Padded ids of the `kept` ended translations with the best mean log-probabilities, and those.

    One ends when the end id is among a step's `width` best continuations, and a sentence's search
    stops once `width` have ended. Like greedy search, a width of 1 keeps to any shortlist.
    """

    def choose(hidden: Tensor, rows: Packing) -> tuple[Tensor, ...]:
        return hidden, *net.leaders(hidden, rows, source if width == 1 else None, width + 1)

    steps = Steps(net, source, width, choose)
    count, device = len(steps.live), steps.live.device
    best, ended = steps.live.new_full((count, kept, steps.most), PAD), torch.zeros_like(steps.live)
    merits = torch.full((count, kept), -torch.inf, device=device)
    prefixes = steps.live.new_full((count * width, 1), net.start_id)
    totals = F.pad(torch.zeros(count, 1, device=device), (0, width - 1), value=-torch.inf)
    while True:
        live, (hidden, log_probs, words) = steps.live, steps.take(prefixes[:, -1])
        options, ends = totals.view(-1, 1) + log_probs, words == net.end_id
        closed = options.where(ends, -torch.inf).amax(1).view(-1, width)
        cut = options.view(len(live), -1).topk(width).values[:, -1:]
        closed.masked_fill_(closed < cut, -torch.inf)
        if (at_limit := steps.limits[live] < steps.words).any():  # the end, however unlikely
            ending, leading = torch.full_like(words[:, 0], net.end_id), words[:, 0]
            gap = _words(net).logit(hidden, ending) - _words(net).logit(hidden, leading)
            closed = (options[:, 0] + gap).view(-1, width).where(at_limit[:, None], closed)
        if (closing := closed.isfinite()).any():
            ended[live] += closing.sum(1)
            means = torch.cat([merits[live], closed / steps.words], 1)
            order = means.argsort(dim=1, descending=True, stable=True)[:, :kept]
            written = F.pad(prefixes[:, 1:], (0, steps.most + 1 - steps.words), value=PAD)
            every = torch.cat([best[live], written.unflatten(0, (-1, width))], 1)
            best[live], merits[live] = (
                every.take_along_dim(order[..., None], 1),
                means.gather(1, order),
            )

        going = ((ended[live] < width) & ~at_limit).nonzero()[:, 0]
        if len(going) == 0:
            return best.flatten(0, 1), merits.flatten()
        totals, picks = (
            options.masked_fill_(ends, -torch.inf).view(len(live), -1)[going].topk(width)
        )
        picks = (picks + going[:, None] * (width * words.shape[1])).flatten()
        parents = picks // words.shape[1]
        prefixes = torch.cat([prefixes[parents], words.flatten()[picks, None]], 1)
        steps.keep(going, parents)
