"""Translates windows of lines on one device."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

import torch

from glat_fast.batching import batches
from glat_fast.documents.draft import Draft, Drafter
from glat_fast.documents.handling import Handling
from glat_fast.documents.sentence import Align
from glat_fast.errors import UserError
from glat_fast.translation.protocols import Codec, Pending, Running, Sources, Translated
from glat_fast.translation.splitting import split_line
from glat_fast.translation.windows import Window

GPU_BATCH_TOKENS = 65536

_Result = TypeVar("_Result")
_Batches = list[tuple[list[int], Pending]]  # each with the indices of its pieces


class Done(NamedTuple):
    lines: list[str]
    warnings: list[str]  # a worker cannot log them in order, or above the progress bar


class _Written(NamedTuple):
    text: str
    batch: Translated
    row: int


class _Started(NamedTuple):
    draft: Draft
    owners: list[int]  # the sentence of each piece
    pieces: Sources
    batches: _Batches
    warnings: list[str]


class Engine:
    def __init__(
        self, runner: Running, tokenizer: Codec, batch_tokens: int | None, handling: Handling
    ) -> None:
        if batch_tokens is None:
            on_cpu = runner.thread_tokens * torch.get_num_threads()
            batch_tokens = on_cpu if runner.device.type == "cpu" else GPU_BATCH_TOKENS
        if batch_tokens < 1:
            raise UserError(f"batch_tokens must be at least 1, not {batch_tokens}")
        self._runner, self._tokenizer, self._budget = runner, tokenizer, batch_tokens
        self._drafter = Drafter(handling, runner.language, tokenizer)
        self._started: _Started | None = None

    @torch.inference_mode()
    def advance(self, window: Window | None) -> Done:
        """Translate `window`. A GPU only starts it, and answers with the last call's window: it
        then computes while the host tokenises and decodes.
        """
        started = None if window is None else self._start(window)
        if self._runner.asynchronous:
            started, self._started = self._started, started
        return Done([], []) if started is None else self._finish(started)

    def _start(self, window: Window) -> _Started:
        limit, draft = self._runner.max_source, self._drafter.draft(window.lines)
        pieces, owners, warnings = [], [], []
        for index, ids in enumerate(self._tokenizer.encode(draft.sentences)):
            parts = [ids] if ids else []
            if len(ids) > limit:
                parts = split_line(draft.sentences[index], self._tokenizer, limit)
                warnings.append(
                    f"line {window.first + draft.owners[index]} has a sentence of {len(ids)} "
                    f"tokens, and the model takes {limit}: translated in {len(parts)} pieces"
                )
            pieces += parts
            owners += [index] * len(parts)
        return _Started(draft, owners, pieces, self._launch(pieces, warnings), warnings)

    def _launch(self, pieces: Sources, warnings: list[str]) -> _Batches:
        sizes = [len(ids) for ids in pieces]
        cost_of = {size: self._runner.cost(size) for size in set(sizes)}
        costs = [cost_of[size] for size in sizes]
        # Longest first: buffers then grow once, and a lack of memory shows at the start.
        order = sorted(range(len(pieces)), key=sizes.__getitem__, reverse=True)
        waiting, launched = deque(batches(order, costs, self._budget)), []
        while waiting:
            sources = [pieces[i] for i in waiting[0]]
            if pending := self._attempt(partial(self._runner.start, sources, self._budget)):
                launched.append((waiting.popleft(), pending))
                continue
            self._halve(sources, warnings)
            waiting = deque(batches([i for rest in waiting for i in rest], costs, self._budget))
        return launched

    def _finish(self, started: _Started) -> Done:
        written = self._written(started.pieces, started.batches, started.warnings)
        sentences = started.draft.sentences
        parts: list[list[_Written]] = [[] for _ in sentences]
        for owner, piece in zip(started.owners, written, strict=True):
            parts[owner].append(piece)

        def align(index: int) -> Align | None:
            if len(parts[index]) != 1 or parts[index][0].batch.written_by is None:
                return None
            return partial(self._aligned, sentences[index], parts[index][0])

        texts = [" ".join(piece.text for piece in pieces if piece.text) for pieces in parts]
        return Done(started.draft.finish(texts, align), started.warnings)

    def _written(self, pieces: Sources, launched: _Batches, warnings: list[str]) -> list[_Written]:
        written: dict[int, _Written] = {}
        for batch, pending in launched:
            if (found := self._attempt(pending)) is not None:
                texts = self._tokenizer.decode(found.ids)
                rows = [_Written(text, found, row) for row, text in enumerate(texts)]
            else:  # a runner that had to do the batch again found no room
                self._halve(sources := [pieces[i] for i in batch], warnings)
                rows = self._written(sources, self._launch(sources, warnings), warnings)
            written |= zip(batch, rows, strict=True)
        return [written[index] for index in range(len(pieces))]

    def _aligned(self, source: str, written: _Written, offset: int) -> int:
        """Where the translation had come to, when the model's frames had read up to `offset`."""
        assert written.batch.written_by is not None
        (read,) = self._tokenizer.encode([source[:offset]])
        ids = written.batch.ids[written.row][: written.batch.written_by(written.row, len(read))]
        return len(self._tokenizer.decode([ids])[0])

    def _attempt(self, work: Callable[[], _Result]) -> _Result | None:
        """None if memory ran out, even without what the runner had kept."""
        while True:
            with suppress(torch.OutOfMemoryError, MemoryError):  # whose traceback holds tensors
                return work()
            if not self._runner.release():
                return None

    def _halve(self, failed: Sources, warnings: list[str]) -> None:
        if len(failed) == 1:
            raise UserError("out of memory on one sentence: free some, or try another device")
        self._budget = min(self._budget, len(failed) * self._runner.cost(len(failed[0])) // 2)
        warnings.append(f"out of memory: going on with batches of {self._budget} tokens")
