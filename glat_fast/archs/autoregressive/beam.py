"""A left-to-right decoder's beam search, over a KV cache in which nothing is ever moved."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.archs.autoregressive.scoring import cache_rows, length_limits, writable
from glat_fast.archs.search import Hypotheses
from glat_fast.model.network import Network
from glat_fast.model.packing import PAD, Packing, Source
from glat_fast.ops.nn import empty
from glat_fast.ops.nn.attention.step import Keys, store
from glat_fast.ops.nn.launch_graph import LaunchGraph

_Words = TypeVar("_Words")

MAX_RECORDED_ROWS = 16  # with more, Python's share is small and rows end at most steps


class Steps(Generic[_Words]):
    """Decodes one word for each live row. A sentence has `width` rows until it is dropped.

    Each step's keys and values go to the cache's next free rows, and a row keeps the places of its
    own. So to drop or to reorder rows is to pick from those lists.
    """

    _recording: LaunchGraph[_Words] | None

    def __init__(
        self, net: Network, source: Source, width: int, choose: Callable[[Tensor, Packing], _Words]
    ) -> None:
        """`choose` turns the decoder's states into a step's result."""
        self._net, self._source, self._width, self._choose = net, source, width, choose
        sizes = source.device_lengths
        self.limits = length_limits(net, sizes)
        self.most = int(self.limits.max())
        self.live = torch.arange(len(sizes), device=sizes.device)  # the sentences
        self.words, self._used = 0, len(source.memories[0])  # the sources' keys come first
        room = width * int((self.limits + 1).sum())
        first, layers = source.memories[0], len(source.memories)
        length, dtype = cache_rows(net, first)
        self._caches = empty(first, (layers, len(first) + room, length), dtype)
        for layer, keys in zip(self._caches, source.memories, strict=True):
            store(keys, layer, torch.arange(len(keys), device=keys.device), net.config.heads)
        self._places = sizes.new_zeros((len(sizes) * width, self.most + 1))
        self._lay_out()

    def take(self, last: Tensor | int) -> _Words:
        """The next step, after each row's `last` word. Its result lasts until the one after."""
        self._last[:] = last
        self._places[:, self.words] = self._counting + self._used
        self._positions += 1
        self.words, self._used = self.words + 1, self._used + len(self._last)
        if self._recording is not None:
            return self._recording.replay()
        if len(self._last) > MAX_RECORDED_ROWS or not self._net.recordable:
            return self._decode()
        self._recording = LaunchGraph(self._decode)
        return self._recording.result

    def keep(self, sentences: Tensor, rows: Tensor) -> None:
        """Go on with these of the live sentences, whose rows follow these of the last step's."""
        if len(sentences) == len(self.live):
            self._places.copy_(self._places[rows])
        else:
            self.live, self._places = self.live[sentences], self._places[rows]
            self._lay_out()

    def _decode(self) -> _Words:
        net, positions = self._net, self._positions
        own, x = Keys(self._places, positions), net.placed(net.embed(self._last), positions)
        caches = self._caches.unbind()
        hidden = net.decoder(x, positions, own, self._cross, list(caches), caches=caches)
        return self._choose(hidden, self._rows)

    def _lay_out(self) -> None:
        keys, device = self._source.packing, self.live.device
        owners = self.live.repeat_interleave(self._width)
        self._rows = Packing.of(torch.bincount(owners, minlength=len(self.limits)), device)
        self._counting = torch.arange(len(owners), device=device)
        self._last = torch.empty_like(owners)
        self._positions = torch.full_like(owners, self.words - 1)
        self._cross = Keys(keys.rows(keys.longest)[self.live], keys.lengths[self.live])
        self._recording = None


def beam_search(net: Network, source: Source, width: int, kept: int) -> Hypotheses:
    """The `kept` ended translations with the best mean log-probabilities.

    One ends when the end id is among a step's `width` best continuations, and a sentence's search
    stops once `width` have ended.
    """

    def choose(hidden: Tensor, rows: Packing) -> tuple[Tensor, ...]:
        return hidden, *net.topk(hidden, rows, None, width + 1)

    steps = Steps(net, source, width, choose)
    count, device = len(steps.live), steps.live.device
    best, ended = steps.live.new_full((count, kept, steps.most), PAD), torch.zeros_like(steps.live)
    sort_keys = torch.full((count, kept), -torch.inf, device=device)
    passes = torch.zeros_like(ended)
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
            gap = writable(net).logit(hidden, ending) - writable(net).logit(hidden, leading)
            closed = (options[:, 0] + gap).view(-1, width).where(at_limit[:, None], closed)
        if (closing := closed.isfinite()).any():
            ended[live] += closing.sum(1)
            means = torch.cat([sort_keys[live], closed / steps.words], 1)
            order = means.argsort(dim=1, descending=True, stable=True)[:, :kept]
            written = F.pad(prefixes[:, 1:], (0, steps.most + 1 - steps.words), value=PAD)
            every = torch.cat([best[live], written.unflatten(0, (-1, width))], 1)
            best[live] = every.take_along_dim(order[..., None], 1)
            sort_keys[live] = means.gather(1, order)

        going = ((ended[live] < width) & ~at_limit).nonzero()[:, 0]
        if len(going) == 0:
            lengths, sort_keys = (best != PAD).sum(2).flatten(), sort_keys.flatten()
            tokens = best.flatten(0, 1)[:, : int(lengths.max())]
            scores, cut = sort_keys * (lengths + 1), lengths[::kept] >= steps.limits
            return Hypotheses(tokens, lengths, None, scores, sort_keys, passes, cut)
        totals, picks = (
            options.masked_fill_(ends, -torch.inf).view(len(live), -1)[going].topk(width)
        )
        picks = (picks + going[:, None] * (width * words.shape[1])).flatten()
        parents = picks // words.shape[1]
        prefixes = torch.cat([prefixes[parents], words.flatten()[picks, None]], 1)
        steps.keep(going, parents)
