"""Translates a window of texts: cuts them, sorts their sentences by length, and runs batches."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from glat_fast.errors import UserError
from glat_fast.hardware import is_out_of_memory
from glat_fast.inference import lanes
from glat_fast.inference.answers import Answers
from glat_fast.inference.codec import Codec, Pieces
from glat_fast.inference.runners import Pending, Running, Translated
from glat_fast.text.notes import LOOPED, Note
from glat_fast.text.segments import Notes, Segmenter, Segments

GPU_BATCH_TOKENS = 65536
LEAST_FOR_A_THREAD = 2048  # positions in a window; with fewer, lanes gain nothing
_LANES = lanes.Lanes()
_LABEL = re.compile(r"\s*+[^\W\d_]++[.:!?…]*+\s*+")

_Result = TypeVar("_Result")
_Batches = list[tuple[np.ndarray, Pending]]  # each with the indices of its pieces


class Window(NamedTuple):
    texts: list[str]
    numbers: Sequence[int]  # of each one's line


class Done(NamedTuple):
    texts: list[Any]  # for each, a text or a list of hypotheses
    notes: Notes
    warnings: list[str]  # a worker cannot log them in order, or above the progress bar


class _Started(NamedTuple):
    segments: Segments
    pieces: Pieces
    batches: _Batches
    warnings: list[str]
    labels: dict[int, tuple[Any, list[Note]]]  # by their places: those that are done already


class Engine:
    def __init__(
        self,
        runner: Running,
        codec: Codec,
        segmenter: Segmenter,
        batch_tokens: int | None,
        for_labels: "Callable[[], Engine] | None" = None,
        start: Callable[[np.ndarray, int], Pending] | None = None,
    ) -> None:
        """`for_labels` makes the engine that takes a text of one word, if this one should not.

        `start` stands for the runner's.
        """
        if batch_tokens is None:
            on_cpu = runner.thread_tokens * torch.get_num_threads()
            batch_tokens = on_cpu if runner.device.type == "cpu" else GPU_BATCH_TOKENS
        if batch_tokens < 1:
            raise UserError(f"batch_tokens must be at least 1, not {batch_tokens}")
        self._runner, self._codec, self._segmenter = runner, codec, segmenter
        self._budget, self._for_labels = batch_tokens, for_labels and cache(for_labels)
        self._start_batch, self._laned = start or runner.start, runner.in_lanes and not start
        self._started: _Started | None = None
        self.tokens = self.passes = 0  # of a left-to-right decoder, so far; an end is a token

    def advance(self, window: Window | None) -> Done | None:
        """Translate `window`. A GPU only starts it, and answers with the last call's window: it
        then computes while the host tokenises and decodes.
        """
        started = None if window is None else self._start(window)
        if self._runner.asynchronous:
            started, self._started = self._started, started
        return None if started is None else self._finish(started)

    def at_once(self, window: Window) -> Done:
        """For an engine that has no other window in hand."""
        return self._finish(self._start(window))

    def _labels(self, window: Window) -> dict[int, tuple[Any, list[Note]]]:
        if self._for_labels is None:
            return {}
        words = (n for n, text in enumerate(window.texts) if " " not in text.strip())
        places = [n for n in words if _LABEL.fullmatch(window.texts[n])]
        if not places:
            return {}
        texts, numbers = ([part[n] for n in places] for part in window)
        done = self._for_labels().at_once(Window(texts, numbers))  # type: ignore[arg-type]
        return {at: (done.texts[n], done.notes.get(n, [])) for n, at in enumerate(places)}

    def _start(self, window: Window) -> _Started:
        texts, labels = window.texts, self._labels(window)
        texts = ["" if n in labels else text for n, text in enumerate(texts)] if labels else texts
        limit, segments = self._runner.max_source, self._segmenter.segment(texts)
        if self._segmenter.tags:
            self._segmenter.check_tags(segments, window.numbers)
        pieces = Pieces(segments.sentences, self._codec, limit, self._segmenter.language)
        warnings: list[str] = []
        # Longest first: buffers then grow once, and a lack of memory shows at the start.
        order = (-pieces.sizes).argsort(kind="stable")[: np.count_nonzero(pieces.sizes)]
        launch = (
            self._in_lanes if self._laned and self._fills_lanes(pieces, order) else self._launch
        )
        return _Started(segments, pieces, launch(pieces, order, warnings), warnings, labels)

    def _fills_lanes(self, pieces: Pieces, order: np.ndarray) -> bool:
        runner = self._runner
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
            batch = order[: max(1, self._budget // sharers // self._runner.cost(width))]
            source = pieces.ids.padded(batch, width)
            if pending := self._attempt(partial(self._start_batch, source, self._budget)):
                launched.append((batch, pending))
                order = order[len(batch) :]
            else:
                self._halve(len(batch), width, warnings)
        return launched

    def _finish(self, started: _Started) -> Done:
        segments, pieces, batches, warnings, labels = started
        results = self._collect(pieces, batches, warnings)
        for batch, found in results:
            if found.passes is not None:
                self.tokens += int(found.lengths[:: self._runner.kept].sum()) + len(batch)
                self.passes += int(found.passes.sum())
        texts, notes = Answers(segments, pieces, results, self._runner, self._codec).lines()
        for sentence, note in self._cuts(pieces, results):
            if sentence not in segments.phrases:
                notes.setdefault(segments.owners[sentence], []).append(note)
        for at, (text, noted) in labels.items():
            texts[at] = text
            notes |= {at: noted} if noted else {}
        return Done(texts, notes, warnings)

    def _cuts(
        self, pieces: Pieces, results: list[tuple[np.ndarray, Translated]]
    ) -> Iterator[tuple[int, Note]]:
        """The sentences that were too long, or whose translations were."""
        for index, cut in pieces.cuts.items():
            size = f"{cut.tokens} tokens, and the model takes {self._runner.max_source}"
            yield (
                index,
                Note("cut", f"has a sentence of {size}: translated in {len(cut.pieces)} pieces"),
            )
        looped = [batch[found.cut] for batch, found in results if found.cut is not None]
        if any(map(len, looped)):
            sentences = pieces.each_with([*range(pieces.sentences)])
            for piece in np.flatnonzero(np.isin(pieces.originals, np.concatenate(looped))):
                yield sentences[piece], LOOPED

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
