"""Runs one-pass batches on a GPU from CUDA graphs. Starting a batch does not wait for it."""

import math
from collections import OrderedDict
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from glat_fast.archs.search import Search
from glat_fast.glat import GLAT
from glat_fast.inference.cuda import CudaQueue, Outputs, Replay
from glat_fast.inference.runners import Pending, Runner, Translated, on_host
from glat_fast.model.packing import PAD

MAX_GRAPHS = 64
# Up to so many positions, launches cost more than padding does, so a few shapes serve all batches.
SMALL_POSITIONS, SMALL_WIDTH = 4096, 32


class _Graph(NamedTuple):
    source: Tensor
    replay: Replay


class GraphRunner(Runner):
    """Pads a batch to one of a few shapes, and replays the graph of each shape that comes again."""

    asynchronous = True

    def __init__(self, model: GLAT, search: Search, queue: CudaQueue) -> None:
        super().__init__(model, search)
        self._queue = queue
        self.graphs: OrderedDict[tuple[int, ...], _Graph | None] = OrderedDict()
        self._room = 1.25  # predicted lengths may add up to this many times the sources'
        queue.enlist(self)

    def cost(self, tokens: int) -> int:
        return super().cost(self._width(tokens))

    @torch.inference_mode()
    def start(self, source: np.ndarray, budget: int) -> Pending:
        (count, tokens), model = source.shape, self.model
        height, width = self._shape(count, tokens, budget)
        positions = height * self.cost(width)
        rows = positions if model.config.upsamples else round(self._room * positions) + 16
        padded = F.pad(torch.from_numpy(source), (0, width - tokens, 0, height - count), value=PAD)
        with self._queue.current():
            fetch = self._queue.download(self._run(self._queue.upload(padded), rows))

        def finish() -> Translated:
            results = tuple(x[:count] for x in fetch())
            if (needed := int(results[1].sum())) <= rows:
                found = on_host(model.architecture.concluded(model, results, self._search))
                return found.copy()  # out of pinned memory
            if count >= 16:  # enough to tell of the language, and not of one sentence
                self._room = max(self._room, math.ceil(4 * needed / positions) / 4)
            return Runner.start(self, source, budget)()

        return finish

    def release(self) -> bool:
        return self._queue.release()

    def drop(self) -> bool:
        held = any(self.graphs.values())
        self.graphs.clear()
        return held

    def _shape(self, count: int, tokens: int, budget: int) -> tuple[int, int]:
        height = 4 ** math.ceil((count - 1).bit_length() / 2)
        width = min(max(SMALL_WIDTH, 1 << tokens.bit_length()) - 1, self.max_source)
        if height * self.cost(width) <= min(budget, SMALL_POSITIONS):
            return height, width
        width = self._width(tokens)
        return max(count, min(_bucket(count, 1), budget // self.cost(width))), width

    def _width(self, tokens: int) -> int:
        return min(_bucket(tokens + 1, 4) - 1, self.max_source)

    def _run(self, source: Tensor, rows: int) -> Outputs:
        shape = *source.shape, rows
        if shape not in self.graphs:  # a capture costs several runs: not worth it for one
            if len(self.graphs) == MAX_GRAPHS:
                self._forget_one()
            self.graphs[shape] = None
            return self.model.search_fixed(source, rows, self._search)
        self.graphs.move_to_end(shape)
        if (graph := self.graphs[shape]) is None:
            fixed = source.clone()
            replay = self._queue.capture(lambda: self.model.search_fixed(fixed, rows, self._search))
            graph = self.graphs[shape] = _Graph(fixed, replay)
        graph.source.copy_(source)
        return graph.replay()

    def _forget_one(self) -> None:
        """A shape that came only once, or else the graph that was used longest ago."""
        shape = min(self.graphs, key=lambda shape: self.graphs[shape] is not None)
        if self.graphs[shape] is not None:
            self._queue.drain()  # it may still be running
        del self.graphs[shape]


def _bucket(n: int, least_step: int) -> int:
    """`n` rounded up to one of four sizes in each doubling."""
    step = max(least_step, (1 << n.bit_length()) // 8)
    return -(-n // step) * step
