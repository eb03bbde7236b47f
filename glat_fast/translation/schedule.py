"""Deals windows to engines in turn, and gives their translations in order."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from glat_fast.translation.engine import Done, Engine
from glat_fast.translation.windows import Window

log = logging.getLogger(__name__)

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
