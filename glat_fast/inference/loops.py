"""Replays greedy search's rounds: from a recording on a CPU, and from a CUDA graph on a GPU.

A replay is bound to its tensors. So a loop keeps one KV cache, and for each shape a copy of the
sentences' state, into which every batch of that shape is moved.
"""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from glat_fast.archs.autoregressive.greedy import Flight, Loop, Round
from glat_fast.inference.cuda import CudaQueue, Outputs
from glat_fast.ops.nn.append_path import ENDED, GOING
from glat_fast.ops.nn.launch_graph import LaunchGraph

MAX_SHAPES = 128
MAX_RECORDED_NODES = 512  # in all rows; with more, Python's share is small
EXACT_ROWS, TILE_ROWS = 32, 6  # more rows are padded to whole tiles, so that their shapes recur
LEAST_WIDTH = 64


class _Replaying(Loop):
    def __init__(self) -> None:
        self.graphs: OrderedDict[tuple[Any, ...], tuple[Flight, Any]] = OrderedDict()
        self._cache: Tensor | None = None

    def width(self, least: int) -> int:
        return max(LEAST_WIDTH, 1 << (least - 1).bit_length())

    def cache(self, like: Tensor, shape: tuple[int, int, int], dtype: torch.dtype) -> Tensor:
        layers, places, width = shape
        if self._cache is None or self._cache.shape[1] < places:
            self.drop()
            self._cache = super().cache(like, (layers, places + places // 4, width), dtype)
        return self._cache

    def drop(self) -> bool:
        held, self._cache = self._cache is not None, None
        self.graphs.clear()
        return held

    def _placed(
        self, round_: Round, flight: Flight, rows: int, hold: Callable[[Round, Flight], Any]
    ) -> tuple[Flight, Any]:
        """The state in a copy that has `rows` rows, and its replay. `hold` may run one round."""
        key = rows, round_.size, *(x.shape[1:] for x in flight.tensors())
        fixed, replay = self.graphs.pop(key, (None, None))
        fixed = fixed or Flight.of(x.new_empty(rows, *x.shape[1:]) for x in flight.tensors())
        count = len(flight.source_ids)
        for to, x in zip(fixed.tensors(), flight.tensors(), strict=True):
            to[:count] = x
            if count < rows:
                to[count:] = ENDED if to is fixed.written.status else 0
        if len(self.graphs) == MAX_SHAPES:
            self.graphs.popitem(last=False)
        self.graphs[key] = fixed, replay or hold(round_, fixed)
        return self.graphs[key]


class RecordedLoop(_Replaying):
    """For one thread, and a model in int8. Python runs again only when a sentence is done."""

    def run(self, round_: Round, flight: Flight) -> Flight:
        count = len(flight.source_ids)
        rows = count if count <= EXACT_ROWS or round_.size else count + -count % TILE_ROWS
        if rows * (1 + round_.size) > MAX_RECORDED_NODES and rows > 1:
            return super().run(round_, flight)
        fixed, recording = self._placed(round_, flight, rows, lambda r, on: LaunchGraph(r.on(on)))
        own = fixed if rows == count else Flight.of(x[:count] for x in fixed.tensors())
        recording.replay_until(own.written.status)
        return own


class GraphLoop(_Replaying):
    """Rows are padded to a power of two, and the finished ones leave once half that would do."""

    def __init__(self, queue: CudaQueue) -> None:
        super().__init__()
        self._queue = queue
        queue.enlist(self)

    def run(self, round_: Round, flight: Flight) -> Flight:
        count = len(flight.source_ids)
        rows = 1 << (count - 1).bit_length()
        fixed, replay = self._placed(round_, flight, rows, self._captured)
        going = self._queue.download(replay())
        while True:  # the host reads one round behind, so that the device never waits for it
            earlier, going = going, self._queue.download(replay())
            if int(earlier()[0]) <= rows // 2:
                return Flight.of(x[:count] for x in fixed.tensors())

    def _captured(self, round_: Round, fixed: Flight) -> Callable[[], Outputs]:
        step = round_.on(fixed)

        def counted() -> Outputs:
            step()
            return ((fixed.written.status == GOING).sum(),)

        replay = self._queue.capture(counted)
        return lambda: (counted, replay())[1]  # the graph points into what `counted` holds
