"""A beam search's steps, over a cache in which nothing is ever moved."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

import torch
from torch import Tensor

from glat_fast.model.packing import Packing, Source
from glat_fast.ops._common import memory
from glat_fast.ops._network.attention.step import Keys
from glat_fast.ops._network.recording import Recording

if TYPE_CHECKING:
    from glat_fast.model.network import GLAT

_Words = TypeVar("_Words")

LENGTH_RATIO, LENGTH_MARGIN = 2, 10  # of a source's length: a search that loops ends there
MAX_RECORDED_ROWS = 16  # with more, Python's share is small and rows end at most steps


def length_limits(net: GLAT, source_lengths: Tensor) -> Tensor:
    return (LENGTH_RATIO * source_lengths + LENGTH_MARGIN).clamp(max=net.config.max_target)


def cache_dtype(net: GLAT, keys: Tensor) -> torch.dtype:
    """Reading the cache bounds a step's attention, and beside int8's rounding fp16's is nothing."""
    return torch.float16 if net.recordable else keys.dtype


class Steps(Generic[_Words]):
    """Decodes one word for each live row. A sentence has `width` rows until it is dropped.

    Each step's keys and values go to the cache's next free rows, and a row keeps the places of its
    own. So to drop or to reorder rows is to pick from those lists.
    """

    _recording: Recording[_Words] | None

    def __init__(
        self, net: GLAT, source: Source, width: int, choose: Callable[[Tensor, Packing], _Words]
    ) -> None:
        """`choose` turns the decoder's states into a step's result."""
        self._net, self._source, self._width, self._choose = net, source, width, choose
        sizes = source.device_lengths
        self.limits = length_limits(net, sizes)
        self.most = int(self.limits.max())
        self.live = torch.arange(len(sizes), device=sizes.device)  # the sentences
        self.words = self._used = 0
        room = width * int((self.limits + 1).sum())
        self._memories = [x.to(cache_dtype(net, x)) for x in source.memories]
        like = self._memories[0]
        self._caches = memory.empty(like, (len(self._memories), room, like.shape[1]), like.dtype)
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
        self._recording = Recording(self._decode)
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
        hidden = net.decoder(x, positions, own, self._cross, self._memories, caches=caches)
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
