"""Greedy left-to-right decoding, in rounds: draft a tree, verify it in one pass, keep a path.

With nothing drafted the tree is its root, and a round is a plain step.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import ops
from glat_fast.archs.autoregressive.scoring import cache_dtype, length_limits, score
from glat_fast.archs.search import Hypotheses, Search
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source
from glat_fast.ops.linear_tree_accept import accept
from glat_fast.ops.nn import before, empty
from glat_fast.ops.nn.append_path import CUT, GOING, Written, append_path
from glat_fast.ops.nn.attention.step import Keys

# How far the drafts trust a student and its language model. See python/recipes/tune_drafter.py.
TEMPERATURE, LM_WEIGHT = 2.0, 0.35


class Lattice(NamedTuple):
    """Each frame's best pieces, in the teacher's ids. The blank is its marker."""

    log_probs: Tensor
    ids: Tensor
    lengths: Tensor


class Drafts(NamedTuple):
    lattice: Lattice
    lm: ops.NGramLM | None
    size: Callable[[int], int]  # by the sentences in flight; it never falls as they leave
    tolerance: float = 0.0


class Flight(NamedTuple):
    """All that a round reads and writes of the sentences in flight, but for the KV cache."""

    written: Written
    lattice: Lattice
    source_ids: Tensor
    source_places: Tensor
    source_lengths: Tensor

    def tensors(self) -> list[Tensor]:
        return [*self.written, *self.lattice, *self[2:]]

    @classmethod
    def of(cls, tensors: Iterable[Tensor]) -> "Flight":
        rest = iter(tensors)
        written, lattice = ([next(rest) for _ in kind._fields] for kind in (Written, Lattice))
        return cls(Written(*written), Lattice(*lattice), *rest)


class Round(NamedTuple):
    net: Network
    cache: Tensor  # [layers, places, keys and values], of the sources and the translations
    size: int
    lm: ops.NGramLM | None
    tolerance: float
    scoring: bool

    def on(self, flight: Flight) -> Callable[[], None]:
        """What runs a round on these tensors. It reads no value on the host, so can be replayed."""
        net, written, caches = self.net, flight.written, self.cache.unbind()
        rows = Packing.of(torch.full(written.lengths.shape, 1 + self.size), self.cache.device)
        cross, words = Keys(flight.source_places, flight.source_lengths), net.projection(True)

        def run() -> None:
            tree = ops.ctc_draft(
                *flight.lattice, written.tokens, written.lengths, self.size, blank=net.marker,
                pad_id=net.start_id, lm=self.lm, lm_weight=LM_WEIGHT, temperature=TEMPERATURE,
            )  # fmt: skip
            positions = tree.positions.view(-1)
            if not net.recordable:  # a draft may reach past the last one; native kernels clamp
                positions = positions.clamp(max=net.config.max_target)
            x = net.placed(net.embed(tree.tokens.view(-1)), positions)
            own = Keys(written.places, written.lengths, tree.parents)
            hidden = net.decoder(x, positions, own, cross, list(caches), caches=caches)
            read = hidden, net.embedding, rows, flight.source_ids
            top, best = net.vocabulary.topk(*read, 1) if self.scoring else (None, None)
            best = net.vocabulary(*read) if best is None else best
            path = accept(hidden, *words, best, top, tree.tokens, tree.parents, self.tolerance, PAD)
            append_path(path, net.end_id, written)

        return run


class Loop:
    """Runs rounds from Python. The engine's loops replay them."""

    def width(self, least: int) -> int:
        """What a dimension is padded to."""
        return least

    def cache(self, like: Tensor, shape: tuple[int, int, int], dtype: torch.dtype) -> Tensor:
        """It may have more places."""
        return empty(like, shape, dtype)

    def run(self, round_: Round, flight: Flight) -> Flight:
        """Until a sentence is done, or longer. The result lasts until the next call."""
        step = round_.on(flight)
        while not flight.written.status.any():
            step()
        return flight


def decode(
    net: Network, source: Source, scoring: bool, drafts: Drafts | None, loop: Loop
) -> Written:
    """Sentences leave the batch as they finish."""
    flight, cache = _take_off(net, source, drafts, loop)
    lm, tolerance = (None, 0.0) if drafts is None else (drafts.lm, drafts.tolerance)
    done, live = flight.written, torch.arange(len(source.ids), device=cache.device)
    while len(live):
        size = 0 if drafts is None else drafts.size(len(live))
        flight = loop.run(Round(net, cache, size, lm, tolerance, scoring), flight)
        if flight.written is not done:
            for whole, part in zip(done, flight.written, strict=True):
                whole.index_copy_(0, live, part)
        going = (flight.written.status == GOING).nonzero()[:, 0]
        if len(live := live[going]):
            flight = Flight.of(x.index_select(0, going) for x in flight.tensors())
    return done


def _take_off(
    net: Network, source: Source, drafts: Drafts | None, loop: Loop
) -> tuple[Flight, Tensor]:
    """The cache's first place is left free, for rows that only pad a batch."""
    packing, first, (count, width) = source.packing, source.memories[0], source.ids.shape
    nodes, width = 1 + (0 if drafts is None else drafts.size(1)), loop.width(width)
    capacity = int(length_limits(net, torch.tensor(width))) + nodes
    limits = length_limits(net, source.device_lengths)
    ends = 1 + len(first) + (limits + nodes).cumsum(0)
    places = (ends - limits - nodes)[:, None] + torch.arange(capacity, device=ends.device)
    shape = len(source.memories), int(ends[-1]), first.shape[1]
    cache = loop.cache(first, shape, cache_dtype(net, first))
    for layer, keys in zip(cache, source.memories, strict=True):
        layer[1 : 1 + len(keys)] = keys

    lengths, status, passes = limits.new_zeros((3, count))
    scores = first.new_zeros(count, dtype=torch.float32)
    written = Written(limits, torch.zeros_like(places), lengths, status, passes, scores, places)
    if drafts is None:
        nothing = places.new_empty((count, 0, 1))
        lattice = Lattice(nothing.float(), nothing, torch.zeros_like(limits))
    else:
        log_probs, ids, frames = drafts.lattice
        more = 0, 0, 0, loop.width(ids.shape[1]) - ids.shape[1]
        lattice = Lattice(F.pad(log_probs, more), F.pad(ids, more), frames)
    ids = F.pad(source.ids, (0, width - source.ids.shape[1]), value=PAD)
    return Flight(written, lattice, ids, 1 + packing.rows(width), packing.lengths), cache


def greedy_search(
    net: Network,
    source: Source,
    search: Search,
    drafts: Drafts | None = None,
    loop: Loop | None = None,
) -> Hypotheses:
    """With `drafts`, a pass may write several tokens."""
    scoring = search.n_best is not None
    done = decode(net, source, scoring, drafts, loop or Loop())
    lengths, cut = done.lengths, done.status == CUT
    tokens = done.tokens.where(before(lengths, done.tokens.shape[1]), PAD)[:, : int(lengths.max())]
    passes = done.passes + cut  # as if one more had ended it
    if not scoring:
        return Hypotheses(tokens, lengths, passes=passes, cut=cut)
    if cut.any():  # no pass has scored their ends
        done.scores[cut] = score(net, source.tokens[cut], tokens[cut]) * (lengths[cut] + 1)
    return Hypotheses(tokens, lengths, None, done.scores, done.scores / (lengths + 1), passes, cut)
