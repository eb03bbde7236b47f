"""Small calls from several threads go through the model as one batch.

A lone caller runs its own. While one is running, the others wait for a thread that serves them all,
so that no caller is kept to work for the rest.
"""

import itertools
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import NamedTuple

from glat_fast.inference.engine import Done, Engine, Window

MOST_TEXTS = 64  # a larger call is a batch already
PATIENCE = 0.003  # seconds, for the callers of the last batch to come back


class _Request(NamedTuple):
    key: Hashable  # those with the same may share an engine
    engine: Engine
    window: Window
    answer: Future[Done]


class Joiner:
    def __init__(self) -> None:
        self._changed, self._busy = threading.Condition(), False
        self._waiting: list[_Request] = []

    def advance(
        self, key: Hashable, engine: Engine, window: Window | None
    ) -> Callable[[], Done | None]:
        if window is None:
            return lambda: None
        with self._changed:
            if self._busy:
                self._waiting.append(request := _Request(key, engine, window, Future()))
                self._changed.notify()
                return request.answer.result
            self._busy = True
        try:
            done = engine.at_once(window)
        finally:
            with self._changed:
                self._busy = bool(self._waiting)
                if self._busy:
                    threading.Thread(target=self._serve, name="glat-fast").start()
        return lambda: done

    def _serve(self) -> None:
        served = 1
        while group := self._next(served):
            served = len(group)
            try:
                _answer(group)
            except Exception:  # each alone, so that only its own caller gets an error
                for request in group:
                    try:
                        _answer([request])
                    except Exception as error:
                        request.answer.set_exception(error)

    def _next(self, served: int) -> list[_Request]:
        with self._changed:
            expected = len(self._waiting) + served
            self._changed.wait_for(lambda: len(self._waiting) >= expected, PATIENCE)
            waiting, self._busy = self._waiting, bool(self._waiting)
            self._waiting = [request for request in waiting if request.key != waiting[0].key]
            return [request for request in waiting if request.key == waiting[0].key]


def _answer(group: list[_Request]) -> None:
    texts, numbers = (
        [*itertools.chain(*parts)] for parts in zip(*(x.window for x in group), strict=True)
    )
    engine, first = group[0].engine, 0
    done = engine.at_once(Window(texts, numbers))
    for _, own, window, answer in group:
        places = range(first, first := first + len(window.texts))
        notes = {n: done.notes[at] for n, at in enumerate(places) if at in done.notes}
        own.tokens, own.passes = engine.tokens, engine.passes
        warnings = done.warnings * (own is engine)
        answer.set_result(Done(done.texts[places.start : first], notes, warnings))
