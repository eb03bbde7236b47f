"""Small batches from several threads go through the model as one.

A lone caller runs its own. While one is running, the others wait for lanes that serve them all, so
that no caller is kept to work for the rest. A model that has no lanes is served by one thread.
"""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import numpy as np

from glat_fast.archs.autoregressive.greedy import Batch
from glat_fast.hardware import is_out_of_memory
from glat_fast.inference import lanes
from glat_fast.inference.runners import GreedyRunner, Pending, Runner, Translated
from glat_fast.model.packing import PAD

MOST_TEXTS = 64  # a larger call is a batch already
PATIENCE = 0.003  # seconds, for the callers of the last batch to come back
IN_FLIGHT_FOR_EACH_JOINING = 2  # fewer would not pay for reading the encoder's weights


class _Request(NamedTuple):
    key: Hashable  # those with the same may share a runner and a budget
    runner: Runner
    source: np.ndarray
    budget: int
    answer: Future[Translated]

    def alone(self) -> Translated:
        return self.runner.start(self.source, self.budget)()


class Joiner:
    def __init__(self) -> None:
        self._changed, self._lanes = threading.Condition(), lanes.Lanes()
        self._waiting: list[_Request] = []
        self._has_lone = False
        self._servers, self._most_servers = 0, 1
        self._unanswered = 0  # requests, whether they wait or are being served

    def start(self, key: Hashable, runner: Runner, source: np.ndarray, budget: int) -> Pending:
        """As `runner.start`."""
        request = _Request((key, budget), runner, source, budget, Future())
        with self._changed:
            if (self._has_lone or self._servers) and not lanes.closing.is_set():
                self._waiting.append(request)
                self._unanswered += 1
                self._changed.notify()
                self._add_servers()
                return request.answer.result
            self._has_lone = True
        try:
            done = request.alone()
        finally:
            with self._changed:
                self._has_lone = False
                self._add_servers()
        return lambda: done

    def _add_servers(self) -> None:
        if self._has_lone or not self._waiting or lanes.closing.is_set():
            return
        if not self._servers:
            self._most_servers = lanes.count() if self._waiting[0].runner.in_lanes else 1
        while self._servers < min(self._most_servers, self._unanswered):
            if self._most_servers > 1:
                self._lanes.submit(self._serve, self._most_servers)
            else:
                threading.Thread(target=self._serve, name="glat-fast").start()
            self._servers += 1

    def _serve(self) -> None:
        served = 1
        while group := self._next(served):
            served = len(group)
            try:
                self._together(group)
                continue
            except Exception as error:
                lacks_memory = is_out_of_memory(error)
            for request in group:  # each alone, so that only its own caller gets an error
                if lacks_memory:  # only now, since a traceback holds tensors
                    request.runner.release()
                self._answer(request, request.alone)

    def _together(self, group: list[_Request]) -> None:
        _, runner, _, budget, _ = group[0]
        if isinstance(runner, GreedyRunner) and runner.is_open(*_shape(group)):
            return self._fly(runner, group)
        found = runner.start(_source(group), budget)()
        for request, rows in _with_rows(group):
            self._answer(request, partial(found.part, rows, runner.kept))

    def _answer(self, request: _Request, found: Callable[[], Translated]) -> None:
        try:
            request.answer.set_result(found())
        except Exception as error:
            request.answer.set_exception(error)
        with self._changed:
            self._unanswered -= 1

    def _next(self, served: int) -> list[_Request]:
        with self._changed:
            expected = len(self._waiting) + served
            if self._most_servers == 1 and expected > 1:  # a lane's core would be idle meanwhile
                self._changed.wait_for(lambda: len(self._waiting) >= expected, PATIENCE)
            group = self._taken(self._fitting([]))
            self._servers -= not group
            return group

    def _fly(self, runner: GreedyRunner, group: list[_Request]) -> None:
        """Callers leave as they finish, and others join. `group` is always those unanswered."""
        decoding, joining = runner.decoding(), group.copy()
        places: list[tuple[Batch, slice]] = []
        while group:
            if joining:
                batch = runner.add(decoding, _source(joining))
                places += [(batch, rows) for _, rows in _with_rows(joining)]
            runner.advance(decoding)
            for index in reversed(range(len(group))):
                batch, rows = places[index]
                if batch.has_finished(rows):
                    del places[index]
                    self._answer(group.pop(index), partial(runner.found, batch.part(rows)))
            joining = self._joining(runner, group) if group else []
            group += joining

    def _joining(self, runner: GreedyRunner, flying: list[_Request]) -> list[_Request]:
        with self._changed:
            fitting = self._fitting(flying)
            enough = IN_FLIGHT_FOR_EACH_JOINING * len(fitting) >= len(flying)
            return (
                self._taken(fitting) if enough and runner.is_open(*_shape(flying + fitting)) else []
            )

    def _fitting(self, flying: list[_Request]) -> list[_Request]:
        """The first that waits and its like, within a server's share of the callers and the budget.

        A flight takes none while the first is of another kind, whose turn would else never come.
        """
        if not self._waiting or lanes.closing.is_set():
            return []
        if flying and flying[0].key != self._waiting[0].key:
            return []
        (key, runner, _, budget, _), fitting = self._waiting[0], list[_Request]()
        (rows, width), share = _shape(flying), -(-self._unanswered // self._most_servers)
        for request in (request for request in self._waiting if request.key == key):
            rows, width = rows + len(request.source), max(width, request.source.shape[1])
            too_large = rows * runner.cost(width) * self._most_servers > budget
            if (fitting or flying) and (too_large or len(flying) + len(fitting) >= share):
                break
            fitting.append(request)
        return fitting

    def _taken(self, requests: list[_Request]) -> list[_Request]:
        answers = {request.answer for request in requests}
        self._waiting = [request for request in self._waiting if request.answer not in answers]
        return requests


def _shape(group: list[_Request]) -> tuple[int, int]:
    return sum(len(x.source) for x in group), max((x.source.shape[1] for x in group), default=0)


def _with_rows(group: list[_Request]) -> Iterator[tuple[_Request, slice]]:
    end = 0
    for request in group:
        yield request, slice(end, end := end + len(request.source))


def _source(group: list[_Request]) -> np.ndarray:
    source = np.full(_shape(group), PAD)
    for request, rows in _with_rows(group):
        source[rows, : request.source.shape[1]] = request.source
    return source
