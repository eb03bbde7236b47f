"""Translates windows of lines on one device."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from glat_fast.documents.segments import Segmenter, Segments
from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.translation.answers import Answers
from glat_fast.translation.protocols import Codec, Pending, Running, Translated
from glat_fast.translation.splitting import Pieces
from glat_fast.translation.windows import Window

GPU_BATCH_TOKENS = 65536

_Result = TypeVar("_Result")
_Batches = list[tuple[np.ndarray, Pending]]  # each with the indices of its pieces


class Done(NamedTuple):
    lines: list[Any]  # for each, a text or a list of hypotheses
    warnings: list[str]  # a worker cannot log them in order, or above the progress bar


class _Started(NamedTuple):
    segments: Segments
    pieces: Pieces
    batches: _Batches
    warnings: list[str]


class Engine:
    def __init__(
        self, runner: Running, codec: Codec, segmenter: Segmenter, batch_tokens: int | None
    ) -> None:
        if batch_tokens is None:
            on_cpu = runner.thread_tokens * torch.get_num_threads()
            batch_tokens = on_cpu if runner.device.type == "cpu" else GPU_BATCH_TOKENS
        if batch_tokens < 1:
            raise UserError(f"batch_tokens must be at least 1, not {batch_tokens}")
        self._runner, self._codec, self._segmenter = runner, codec, segmenter
        self._budget = batch_tokens
        self._started: _Started | None = None
        self.tokens = self.passes = 0  # of a left-to-right decoder, so far; an end is a token

    def advance(self, window: Window | None) -> Done:
        """Translate `window`. A GPU only starts it, and answers with the last call's window: it
        then computes while the host tokenises and decodes.
        """
        started = None if window is None else self._start(window)
        if self._runner.asynchronous:
            started, self._started = self._started, started
        return Done([], []) if started is None else self._finish(started)

    def _start(self, window: Window) -> _Started:
        limit, segments = self._runner.max_source, self._segmenter.segment(window.lines)
        pieces = Pieces(segments.sentences, self._codec, limit)
        warnings = [
            f"line {window.first + segments.owners[index]} has a sentence of {cut.tokens} tokens, "
            f"and the model takes {limit}: translated in {len(cut.pieces)} pieces"
            for index, cut in sorted(pieces.cuts.items(), key=lambda item: segments.owners[item[0]])
        ]
        # Longest first: buffers then grow once, and a lack of memory shows at the start.
        order = (-pieces.sizes).argsort(kind="stable")[: np.count_nonzero(pieces.sizes)]
        return _Started(segments, pieces, self._launch(pieces, order, warnings), warnings)

    def _launch(self, pieces: Pieces, order: np.ndarray, warnings: list[str]) -> _Batches:
        launched = []
        while len(order):
            width = int(pieces.sizes[order[0]])
            batch = order[: max(1, self._budget // self._runner.cost(width))]
            source = pieces.ids.padded(batch, width)
            if pending := self._attempt(partial(self._runner.start, source, self._budget)):
                launched.append((batch, pending))
                order = order[len(batch) :]
            else:
                self._halve(len(batch), width, warnings)
        return launched

    def _finish(self, started: _Started) -> Done:
        segments, pieces, batches, warnings = started
        results = self._collect(pieces, batches, warnings)
        for batch, found in results:
            if found.passes is not None:
                self.tokens += int(found.lengths[:: self._runner.kept].sum()) + len(batch)
                self.passes += int(found.passes.sum())
        return Done(Answers(segments, pieces, results, self._runner, self._codec).lines(), warnings)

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
            if not self._runner.release():  # only now, since a traceback holds tensors
                break
        return None

    def _halve(self, rows: int, width: int, warnings: list[str]) -> None:
        if rows == 1:
            raise UserError("out of memory on one sentence: free some, or try another device")
        self._budget = min(self._budget, rows * self._runner.cost(width) // 2)
        warnings.append(f"out of memory: going on with batches of {self._budget} tokens")
