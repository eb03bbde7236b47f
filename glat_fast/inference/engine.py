"""Translates sentences: sorts them by length, and runs batches."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.inference import lanes
from glat_fast.inference.answers import Answers
from glat_fast.inference.codec import Codec, Pieces
from glat_fast.inference.runners import Pending, Running, Translated

LEAST_FOR_A_THREAD = 2048  # positions in a window; with fewer, lanes gain nothing
LEAST_ROWS_TO_DEAL = 512
_LANES = lanes.Lanes()

_Result = TypeVar("_Result")
_Batches = list[tuple[np.ndarray, Pending]]  # each with the indices of its pieces


class Started(NamedTuple):
    sentences: list[str]
    pieces: Pieces
    batches: _Batches
    warnings: list[str]  # `finish` may add to them


class Engine:
    def __init__(
        self,
        runner: Running,
        codec: Codec,
        batch_tokens: int | None,
        start: Callable[[np.ndarray, int], Pending] | None = None,
    ) -> None:
        """`start` stands for the runner's."""
        if batch_tokens is None:
            threads = torch.get_num_threads() if runner.device.type == "cpu" else 1
            batch_tokens = runner.usual_tokens * threads
        if batch_tokens < 1:
            raise UserError(f"batch_tokens must be at least 1, not {batch_tokens}")
        self.runner, self._codec, self._budget = runner, codec, batch_tokens
        self._start_batch, self._laned = start or runner.start, runner.in_lanes and not start
        self.tokens = self.passes = 0  # of a left-to-right decoder, so far; an end is a token

    def start(self, sentences: list[str], language: str) -> Started:
        """A GPU computes them while the caller goes on. A long one is cut by `language`."""
        pieces = Pieces(sentences, self._codec, self.runner.max_source, language)
        warnings: list[str] = []
        # Longest first: buffers then grow once, and a lack of memory shows at the start.
        order = (-pieces.sizes).argsort(kind="stable")[: np.count_nonzero(pieces.sizes)]
        launch = (
            self._in_lanes if self._laned and self._fills_lanes(pieces, order) else self._launch
        )
        return Started(sentences, pieces, launch(pieces, order, warnings), warnings)

    def _fills_lanes(self, pieces: Pieces, order: np.ndarray) -> bool:
        runner = self.runner
        if len(order) < lanes.MOST_LANES or lanes.count() == 1:
            return False
        longest, mean = int(pieces.sizes[order[0]]), int(pieces.sizes[order].mean())
        fits = lanes.count() * runner.cost(longest) <= self._budget
        return (
            fits and len(order) * runner.cost(mean) >= LEAST_FOR_A_THREAD * torch.get_num_threads()
        )

    def _in_lanes(self, pieces: Pieces, order: np.ndarray, warnings: list[str]) -> _Batches:
        """Together their batches keep to the budget."""
        count = lanes.count()

        def lane(own: np.ndarray, check: Callable[[], None]) -> _Batches:
            launched = self._launch(pieces, own, warnings, count, check)
            results = self._collect(pieces, launched, warnings)
            return [(batch, found.copy) for batch, found in results]

        parts = [order[first::count] for first in range(count)]
        return [*itertools.chain(*_LANES.map(lane, parts))]

    def deal(self, work: Callable[[np.ndarray], None], rows: np.ndarray) -> None:
        """Other work on a window's rows, on the threads that ran its batches."""
        count = lanes.count() if self._laned and len(rows) >= LEAST_ROWS_TO_DEAL else 1
        if count == 1:
            work(rows)
        else:
            _LANES.map(lambda own, check: work(own), [rows[first::count] for first in range(count)])

    def _launch(
        self,
        pieces: Pieces,
        order: np.ndarray,
        warnings: list[str],
        sharers: int = 1,
        check: Callable[[], None] = lambda: None,
    ) -> _Batches:
        launched = []
        while len(order):
            check()
            width = int(pieces.sizes[order[0]])
            batch = order[: max(1, self._budget // sharers // self.runner.cost(width))]
            source = pieces.ids.padded(batch, width)
            if pending := self._attempt(partial(self._start_batch, source, self._budget)):
                launched.append((batch, pending))
                order = order[len(batch) :]
            else:
                self._halve(len(batch), width, warnings)
        return launched

    def finish(self, started: Started, trims_loops: bool) -> Answers:
        sentences, pieces, batches, warnings = started
        results = self._collect(pieces, batches, warnings)
        for batch, found in results:
            if found.passes is not None:
                self.tokens += int(found.lengths[:: self.runner.kept].sum()) + len(batch)
                self.passes += int(found.passes.sum())
        return Answers(sentences, pieces, results, self.runner, self._codec, trims_loops)

    def _collect(
        self, pieces: Pieces, launched: _Batches, warnings: list[str]
    ) -> list[tuple[np.ndarray, Translated]]:
        results = []
        for batch, pending in launched:
            if (found := self._attempt(pending)) is not None:
                results.append((batch, found))
            else:  # a runner that had to do the batch again found no room
                self._halve(len(batch), int(pieces.sizes[batch[0]]), warnings)
                results += self._collect(pieces, self._launch(pieces, batch, warnings), warnings)
        return results

    def _attempt(self, work: Callable[[], _Result]) -> _Result | None:
        """None if memory ran out, even without what the runner had kept."""
        for _ in range(2):  # a try may itself leave something to release
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if not self.runner.release():  # only now, since a traceback holds tensors
                break
        return None

    def _halve(self, rows: int, width: int, warnings: list[str]) -> None:
        if rows == 1:
            raise UserError("out of memory on one sentence: free some, or try another device")
        self._budget = min(self._budget, rows * self.runner.cost(width) // 2)
        warnings.append(f"out of memory: going on with batches of {self._budget} tokens")
