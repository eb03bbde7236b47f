"""Cuts a stream into windows, which bound the memory, and deals them out to engines."""

import itertools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from glat_fast.errors import UserError
from glat_fast.inference.pipeline import Done, Pipeline, Window
from glat_fast.text.formats import Item

log = logging.getLogger(__name__)

CPU_WINDOW_LINES, GPU_WINDOW_LINES = 2048, 32768
CHARACTERS_FOR_EACH_LINE = 256  # long lines make a window shorter

# Asks an engine to advance. Calling the result waits for the answer.
Advance = Callable[[Window | None], Callable[[], Done | None]]


class Batch(NamedTuple):
    items: list[Item]
    window: Window  # their texts
    plain: bool  # whether each item is its one text


def window_lines(device_type: str) -> int:
    return CPU_WINDOW_LINES if device_type == "cpu" else GPU_WINDOW_LINES


def local_engine(pipeline: Pipeline) -> Advance:
    def advance(window: Window | None) -> Callable[[], Done | None]:
        done = pipeline.advance(window)
        return lambda: done

    return advance


def translations(
    engines: Sequence[Advance], items: Iterable[Item | None], most: int, first: int = 1
) -> Iterator[tuple[Batch, Done]]:
    """The engines are all a window behind, or none is: answers come in the order of the turns."""
    turns, asked = itertools.cycle(engines), deque[Batch]()
    # Every worker has its next window waiting. An engine in this process has answered already.
    backlog = 2 * len(engines) - 1 if len(engines) > 1 else 0
    answers: deque[Callable[[], Done | None]] = deque()
    for batch in batches(items, most, first):
        asked.extend([batch] if batch else [])
        answers.extend(
            next(turns)(batch and batch.window) for _ in range(1 if batch else len(engines))
        )
        while len(answers) > (backlog if batch else 0):
            if done := answers.popleft()():
                for warning in done.warnings:
                    log.warning("%s", warning)
                yield asked.popleft(), done


def batches(items: Iterable[Item | None], most: int, first: int) -> Iterator[Batch | None]:
    """None, in and out, is a pause: all that came before it should now be answered.

    One follows the last item, and one comes before a bad item's error.
    """
    held: list[Item] = []
    characters, error = 0, None
    try:
        for item in items:
            if item is not None:
                held.append(item)
                characters += len(item if isinstance(item, str) else item.source)
                if len(held) < most and characters < most * CHARACTERS_FOR_EACH_LINE:
                    continue
            if held:
                yield _batch(held, first)
                held, characters, first = [], 0, first + len(held)
            if item is None:
                yield None
    except UserError as bad_item:
        error = bad_item
    if held:
        yield _batch(held, first)
    yield None
    if error:
        raise error


def _batch(items: list[Item], first: int) -> Batch:
    if {*map(type, items)} == {str}:
        return Batch(items, Window(items, range(first, first + len(items))), True)  # type: ignore[arg-type]
    texts, numbers = list[str](), list[int]()
    for number, item in enumerate(items, first):
        texts += [item] if isinstance(item, str) else item.texts
        numbers += [number] if isinstance(item, str) else [item.line] * len(item.texts)
    return Batch(items, Window(texts, numbers), False)
