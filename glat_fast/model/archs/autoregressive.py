"""at: the left-to-right model, with greedy and beam search over a cache."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import ops
from glat_fast.model.archs.base import Architecture
from glat_fast.model.archs.rounds import Drafts, Loop, decode
from glat_fast.model.archs.stepping import Steps
from glat_fast.model.config import GLATConfig
from glat_fast.model.found import Found
from glat_fast.model.objective import Objective, Sums, cross_entropy
from glat_fast.model.packing import PAD, Packing, Source, left_aligned, send
from glat_fast.model.search import Search
from glat_fast.model.vocabulary import Projection
from glat_fast.ops._common.lattice import before
from glat_fast.ops._network.append_path import CUT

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
        if search.width == 1:
            return greedy(net, source, search)
        return beam_search(net, source, search.width, search.kept)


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


def greedy(
    net: GLAT,
    source: Source,
    search: Search[Reranker],
    drafts: Drafts | None = None,
    loop: Loop | None = None,
) -> Found:
    """With `drafts`, a pass may write several tokens."""
    scoring = search.n_best is not None
    done = decode(net, source, scoring, drafts, loop or Loop())
    lengths, cut = done.lengths, done.status == CUT
    tokens = done.tokens.where(before(lengths, done.tokens.shape[1]), PAD)[:, : int(lengths.max())]
    passes = done.passes + cut  # as if one more had ended it
    if not scoring:
        return Found(tokens, lengths, passes=passes)
    if cut.any():  # no pass has scored their ends
        done.scores[cut] = score(net, source.tokens[cut], tokens[cut]) * (lengths[cut] + 1)
    return Found(tokens, lengths, None, done.scores, done.scores / (lengths + 1), passes)


def beam_search(net: GLAT, source: Source, width: int, kept: int) -> Found:
    """The `kept` ended translations with the best mean log-probabilities.

    One ends when the end id is among a step's `width` best continuations, and a sentence's search
    stops once `width` have ended.
    """

    def choose(hidden: Tensor, rows: Packing) -> tuple[Tensor, ...]:
        return hidden, *net.leaders(hidden, rows, None, width + 1)

    steps = Steps(net, source, width, choose)
    count, device = len(steps.live), steps.live.device
    best, ended = steps.live.new_full((count, kept, steps.most), PAD), torch.zeros_like(steps.live)
    merits, passes = torch.full((count, kept), -torch.inf, device=device), torch.zeros_like(ended)
    prefixes = steps.live.new_full((count * width, 1), net.start_id)
    totals = F.pad(torch.zeros(count, 1, device=device), (0, width - 1), value=-torch.inf)
    while True:
        live, (hidden, log_probs, words) = steps.live, steps.take(prefixes[:, -1])
        passes[live] += 1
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
            lengths, merits = (best != PAD).sum(2).flatten(), merits.flatten()
            tokens = best.flatten(0, 1)[:, : int(lengths.max())]
            return Found(tokens, lengths, None, merits * (lengths + 1), merits, passes)
        totals, picks = (
            options.masked_fill_(ends, -torch.inf).view(len(live), -1)[going].topk(width)
        )
        picks = (picks + going[:, None] * (width * words.shape[1])).flatten()
        parents = picks // words.shape[1]
        prefixes = torch.cat([prefixes[parents], words.flatten()[picks, None]], 1)
        steps.keep(going, parents)
