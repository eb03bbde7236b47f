"""Translates a stream in windows, which bound the memory. In each, lines are sorted by length."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.inference.answers import Answers
from glat_fast.inference.codec import Codec, Pieces
from glat_fast.inference.runners import Pending, Running, Translated
from glat_fast.text.segments import Segmenter, Segments

log = logging.getLogger(__name__)

GPU_BATCH_TOKENS = 65536
CPU_WINDOW_LINES, GPU_WINDOW_LINES = 2048, 32768
CHARACTERS_FOR_EACH_LINE = 256  # long lines make a window shorter


_Result = TypeVar("_Result")
_Batches = list[tuple[np.ndarray, Pending]]  # each with the indices of its pieces


class Window(NamedTuple):
    lines: list[str]
    first: int  # the number of the first line


def window_lines(device_type: str) -> int:
    return CPU_WINDOW_LINES if device_type == "cpu" else GPU_WINDOW_LINES


def windows(lines: Iterable[str | None], most: int, first: int = 1) -> Iterator[Window | None]:
    """None, in and out, is a pause: all that came before it should now be answered.

    One follows the last line, and one comes before a bad line's error.
    """
    window: list[str] = []
    characters, error = 0, None
    try:
        for line in lines:
            if line is not None:
                window.append(line)
                characters += len(line)
                if len(window) < most and characters < most * CHARACTERS_FOR_EACH_LINE:
                    continue
            if window:
                yield Window(window, first)
                window, characters, first = [], 0, first + len(window)
            if line is None:
                yield None
    except UserError as bad_line:
        error = bad_line
    if window:
        yield Window(window, first)
    yield None
    if error:
        raise error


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
        if self._segmenter.tags:
            self._segmenter.check_tags(segments, window.first)
        pieces = Pieces(segments.sentences, self._codec, limit, self._segmenter.language)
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


# Asks an engine to advance. Calling the result waits for the answer.
Advance = Callable[[Window | None], Callable[[], Done]]


def local_engine(engine: Engine) -> Advance:
    def advance(window: Window | None) -> Callable[[], Done]:
        done = engine.advance(window)
        return lambda: done

    return advance


def translations(
    engines: Sequence[Advance], windows: Iterable[Window | None]
) -> Iterator[list[str]]:
    """The engines are all a window behind, or none is: answers come in the order of the turns."""
    turns = itertools.cycle(engines)
    # Every worker has its next window waiting. An engine in this process has answered already.
    backlog = 2 * len(engines) - 1 if len(engines) > 1 else 0
    answers: deque[Callable[[], Done]] = deque()
    for window in windows:
        answers.extend(next(turns)(window) for _ in range(1 if window else len(engines)))
        while len(answers) > (backlog if window else 0):
            done = answers.popleft()()
            for warning in done.warnings:
                log.warning("%s", warning)
            if done.lines:
                yield done.lines
