"""Runs batches of ids on a device. On a GPU, starting a batch does not wait for it."""

import math
import threading
from collections import OrderedDict
from functools import partial
from typing import NamedTuple

from torch import Tensor

from glat_fast.batching import padded
from glat_fast.model.network import GLAT
from glat_fast.model.reranker import Reranker
from glat_fast.model.search import Search
from glat_fast.ops._common.backends import choose
from glat_fast.translation.cuda import CudaQueue, Outputs, Replay
from glat_fast.translation.protocols import Pending, Sources, Translated

MAX_GRAPHS = 64


def runner_for(model: GLAT) -> "Runner":
    """For the model's default search."""
    device = model.embedding.device
    if device.type == "cuda" and choose(device) == "triton" and model.architecture.one_pass:
        return GraphRunner(model, CudaQueue(device))
    return Runner(model)


class Runner:
    asynchronous = False

    def __init__(self, model: GLAT, search: Search[Reranker] | None = None) -> None:
        self.model, self._search = model, search or Search()
        self.device, self.language = model.embedding.device, model.config.language
        readers = [model] if self._search.reranker is None else [model, self._search.reranker.model]
        self.max_source = min(reader.config.max_source for reader in readers)
        # A narrow model needs more rows to outweigh Python's cost for each batch.
        self.thread_tokens = 2048 if model.config.width <= 128 else 1024

    def cost(self, tokens: int) -> int:
        return self.model.config.positions(tokens) * self._search.candidates

    def start(self, sources: Sources, budget: int) -> Pending:
        done = self._translated(*self.model.search(padded(sources), self._search))
        return lambda: done

    def release(self) -> bool:
        return False

    def _translated(
        self, tokens: Tensor, lengths: Tensor, paths: Tensor | None = None
    ) -> Translated:
        rows = zip(tokens.cpu().numpy(), lengths.tolist(), strict=True)
        ids, model = [row[:length].tolist() for row, length in rows], self.model
        if paths is None:
            return Translated(ids)
        written_by = partial(model.architecture.written_by, model.config)
        return Translated(ids, lambda row, count: written_by(paths[row].tolist(), count))


class _Graph(NamedTuple):
    source: Tensor
    replay: Replay


class GraphRunner(Runner):
    """Pads a batch to one of a few shapes, and replays the graph of each shape that comes again."""

    asynchronous = True

    def __init__(self, model: GLAT, queue: CudaQueue) -> None:
        super().__init__(model)
        self._queue, self._lock = queue, threading.Lock()
        self._graphs: OrderedDict[tuple[int, ...], _Graph | None] = OrderedDict()
        self._room = 1.25  # predicted lengths may add up to this many times the sources'

    def cost(self, tokens: int) -> int:
        return super().cost(self._width(tokens))

    def start(self, sources: Sources, budget: int) -> Pending:
        width = self._width(max(map(len, sources)))
        height = max(len(sources), min(_bucket(len(sources), 1), budget // self.cost(width)))
        positions = height * self.cost(width)
        rows = positions if self.model.config.ctc else round(self._room * positions) + 16
        source = padded(sources, (height, width))
        with self._lock, self._queue.current():
            fetch = self._queue.download(self._run(self._queue.upload(source), rows))

        def finish() -> Translated:
            tokens, lengths, *paths = (x[: len(sources)] for x in fetch())
            if (needed := int(lengths.sum())) <= rows:
                return self._translated(tokens, lengths, *paths)
            if len(sources) >= 16:  # enough to tell of the language, and not of one sentence
                self._room = max(self._room, math.ceil(4 * needed / positions) / 4)
            return Runner.start(self, sources, budget)()

        return finish

    def release(self) -> bool:
        with self._lock:
            held = any(self._graphs.values())
            self._queue.drain()
            self._graphs.clear()
            self._queue.release()
        return held

    def _width(self, tokens: int) -> int:
        return min(_bucket(tokens + 1, 4) - 1, self.max_source)

    def _run(self, source: Tensor, rows: int) -> Outputs:
        shape = *source.shape, rows
        if shape not in self._graphs:  # a capture costs several runs: not worth it for one
            if len(self._graphs) == MAX_GRAPHS and (oldest := self._graphs.popitem(last=False)[1]):
                self._queue.drain()  # it may still be running
                del oldest
            self._graphs[shape] = None
            return self.model.search_fixed(source, rows)
        self._graphs.move_to_end(shape)
        if (graph := self._graphs[shape]) is None:
            fixed = source.clone()
            replay = self._queue.capture(lambda: self.model.search_fixed(fixed, rows))
            graph = self._graphs[shape] = _Graph(fixed, replay)
        graph.source.copy_(source)
        return graph.replay()


def _bucket(n: int, least_step: int) -> int:
    """`n` rounded up to one of four sizes in each doubling."""
    step = max(least_step, (1 << n.bit_length()) // 8)
    return -(-n // step) * step
