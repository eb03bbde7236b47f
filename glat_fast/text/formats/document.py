"""What Markdown and HTML share: a document is its stretches of prose, and what lies between."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from glat_fast.text.formats.record import Answer, Record
from glat_fast.text.notes import Note

UNFIT = Note("copied", "has a paragraph whose translation would not parse as it does")


class Prose(NamedTuple):
    start: int
    end: int
    text: str
    written: Callable[[Answer], str | None]  # None keeps the source

    def moved(self, by: int) -> "Prose":
        return self._replace(start=self.start + by, end=self.end + by)


def in_order(document: str, prose: Iterable[Prose], first: str) -> Iterator[Record | None]:
    """Each record ends with one stretch. `first` is written before all."""
    at, line = 0, 1
    for each in prose:
        before, source = first + document[at : each.start], document[each.start : each.end]
        line += before.count("\n")
        yield Record(before + source, line, [each.text], partial(_written, before, source, each))
        at, line, first = each.end, line + source.count("\n"), ""
    yield Record.kept(document[at:], line, first + document[at:])


def _written(before: str, source: str, prose: Prose, answers: list[Answer]) -> str:
    (answer,) = answers
    return before + (source if answer.text == prose.text else prose.written(answer) or source)
