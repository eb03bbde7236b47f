"""Greedy left-to-right decoding, in rounds: draft a tree, verify it in one pass, keep a path.

With nothing drafted the tree is its root, and a round is a plain step.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast import ops
from glat_fast.archs.autoregressive.scoring import cache_rows, length_limits, score
from glat_fast.archs.search import Hypotheses, Search
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source
from glat_fast.ops.linear_tree_accept import accept
from glat_fast.ops.nn import before, empty
from glat_fast.ops.nn.append_path import CUT, GOING, Written, append_path
from glat_fast.ops.nn.attention.step import Keys, store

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
            top, best = net.vocabulary.greedy(*read, self.scoring)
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


class Batch(NamedTuple):
    """`written` is filled in as its sentences finish."""

    written: Written
    source_tokens: Tensor

    def has_finished(self, rows: slice = slice(None)) -> bool:
        return GOING not in self.written.status.tolist()[rows]

    def part(self, rows: slice) -> "Batch":
        return Batch(Written._make(x[rows] for x in self.written), self.source_tokens[rows])

    def hypotheses(self, net: Network, scoring: bool) -> Hypotheses:
        _, tokens, lengths, status, passes, scores, _ = self.written
        tokens = tokens.where(before(lengths, tokens.shape[1]), PAD)[:, : int(lengths.max())]
        cut = status == CUT
        passes = passes + cut  # as if one more had ended it
        if not scoring:
            return Hypotheses(tokens, lengths, passes=passes, cut=cut)
        if cut.any():  # no pass has scored their ends
            scores[cut] = score(net, self.source_tokens[cut], tokens[cut]) * (lengths[cut] + 1)
        return Hypotheses(tokens, lengths, None, scores, scores / (lengths + 1), passes, cut)


class Decoding:
    """Sentences leave as they finish. Without drafts, another batch may join those left."""

    def __init__(self, net: Network, scoring: bool, drafts: Drafts | None, loop: Loop) -> None:
        self._net, self._scoring, self._drafts, self._loop = net, scoring, drafts, loop
        self._nodes = 1 + (0 if drafts is None else drafts.size(1))
        self._batches: list[tuple[Batch, Tensor]] = []  # each with its rows that are in flight
        self._flight: Flight
        self._cache: Tensor

    def __len__(self) -> int:
        return sum(len(live) for _, live in self._batches)

    def add(self, source: Source) -> Batch:
        longest = int(self._flight.source_lengths.max()) if self else 0
        width = self._loop.width(max(source.ids.shape[1], longest))
        limits = length_limits(self._net, source.device_lengths)
        key_places, places = self._cached(source, limits, width)
        lengths, status, passes = limits.new_zeros((3, len(limits)))
        scores = torch.zeros_like(limits, dtype=torch.float32)
        written = Written(limits, torch.zeros_like(places), lengths, status, passes, scores, places)
        ids = F.pad(source.ids, (0, width - source.ids.shape[1]), value=PAD)
        flight = Flight(written, self._lattice(limits), ids, key_places, source.packing.lengths)
        if self:
            earlier = self._flight._replace(source_ids=_fitted(self._flight.source_ids, ids, PAD))
            pairs = zip(earlier.tensors(), flight.tensors(), strict=True)
            flight = Flight.of(torch.cat([_fitted(old, new), new]) for old, new in pairs)
        self._flight, batch = flight, Batch(written, source.tokens.clone())
        self._batches.append((batch, torch.arange(len(limits), device=limits.device)))
        return batch

    def run(self, left: int = 0) -> None:
        """Until at most so many sentences are in flight."""
        drafts = self._drafts
        lm, tolerance = (None, 0.0) if drafts is None else (drafts.lm, drafts.tolerance)
        while len(self) > left:
            size = 0 if drafts is None else drafts.size(len(self))
            round_ = Round(self._net, self._cache, size, lm, tolerance, self._scoring)
            flight = self._loop.run(round_, self._flight)
            going, first, batches = flight.written.status == GOING, 0, []
            for batch, live in self._batches:
                own = going[first : first + len(live)]
                if len(ended := (~own).nonzero()[:, 0]):
                    rows, places = live[ended], first + ended
                    for whole, part in zip(batch.written, flight.written, strict=True):
                        whole.index_copy_(0, rows, _fitted(part.index_select(0, places), whole))
                batches += [(batch, live[own])] * (len(ended) < len(live))
                first += len(live)
            self._batches, staying = batches, going.nonzero()[:, 0]
            self._flight = Flight.of(x.index_select(0, staying) for x in flight.tensors())

    def _cached(self, source: Source, limits: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """Puts the sources in the cache. Returns their places there, and the translations'."""
        first, held = source.memories[0], self._held(limits)
        capacity = int(length_limits(self._net, torch.tensor(width))) + self._nodes
        wanted = before(limits + self._nodes, capacity)
        size = len(held) + len(first) + int(wanted.sum())
        length, dtype = cache_rows(self._net, first)
        cache = self._loop.cache(first, (len(source.memories), size, length), dtype)
        if self and cache is not self._cache:
            held = self._moved(held, cache)
        self._cache = cache
        free = wanted.new_ones(cache.shape[1]).index_fill_(0, held, False).nonzero()[:, 0]
        for layer, keys in zip(cache, source.memories, strict=True):
            store(keys, layer, free[: len(first)], self._net.config.heads)
        # The places that few translations reach lie at the far end, and take no memory until then.
        likely, places = before(limits // 2, capacity), limits.new_zeros(wanted.shape)
        places.masked_scatter_(likely, free[len(first) :])
        places.masked_scatter_(wanted & ~likely, free.flip(0))
        return free[source.packing.rows(width)], places

    def _held(self, like: Tensor) -> Tensor:
        """The places that are taken, in order. The first is for rows that only pad a batch."""
        if not self:
            return like.new_zeros(1)
        both = self._flight.source_places, self._flight.written.places, like.new_zeros(1)
        return torch.cat([places.flatten() for places in both]).unique()

    def _moved(self, held: Tensor, cache: Tensor) -> Tensor:
        """To the start of a new cache."""
        for layer, old in zip(cache, self._cache, strict=True):
            torch.index_select(old, 0, held, out=layer[: len(held)])
        for places in (self._flight.source_places, self._flight.written.places):
            places.copy_(torch.searchsorted(held, places))
        return torch.arange(len(held), device=held.device)

    def _lattice(self, like: Tensor) -> Lattice:
        if self._drafts is None:
            nothing = like.new_empty((len(like), 0, 1))
            return Lattice(nothing.float(), nothing, torch.zeros_like(like))
        log_probs, ids, frames = self._drafts.lattice
        more = 0, 0, 0, self._loop.width(ids.shape[1]) - ids.shape[1]
        return Lattice(F.pad(log_probs, more), F.pad(ids, more), frames)


def _fitted(x: Tensor, like: Tensor, padding: int = 0) -> Tensor:
    """A table is padded or cut to the width of `like`."""
    return F.pad(x, (0, like.shape[1] - x.shape[1]), value=padding) if x.ndim == 2 else x


def greedy_search(
    net: Network,
    source: Source,
    search: Search,
    drafts: Drafts | None = None,
    loop: Loop | None = None,
) -> Hypotheses:
    """With `drafts`, a pass may write several tokens."""
    scoring = search.n_best is not None
    decoding = Decoding(net, scoring, drafts, loop or Loop())
    batch = decoding.add(source)
    decoding.run()
    return batch.hypotheses(net, scoring)
