"""The tab-separated pairs that `train` takes: each source is written with its new translation."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from glat_fast.text.formats.delimited import unquoted
from glat_fast.text.formats.record import Answer, Record

_TELLING_ROWS = 100


def records(
    lines: Iterator[str | None],
    named_tsv: bool,
    plain: Callable[[Iterable[str | None]], Iterator[Record | str | None]],
) -> Iterator[Record | str | None]:
    """Unless the file is `named_tsv`, or its first lines have one tab each, it is `plain` text."""
    head: list[str | None] = []
    for line in lines:
        head.append(line)
        if len(head) >= _TELLING_ROWS or (line is None and any(head)):
            break
    rows = [line.strip().split("\t") for line in head if line and line.strip()]
    if not (named_tsv or {*map(len, rows)} == {2}):
        yield from plain(itertools.chain(head, lines))
        return
    always = all(unquoted(cell) is not None for row in rows for cell in row)
    numbers = itertools.count(1)
    for line in itertools.chain(head, lines):
        if line is None:
            yield None
        else:
            source = cell_text(line.partition("\t")[0], always)
            yield Record(line, next(numbers), [source], partial(_written, source))


def cell_text(cell: str, always: bool) -> str:
    """A spreadsheet quotes every cell, or those whose quotes it doubles. Others are the text's."""
    text = unquoted(cell)
    return text if text is not None and (always or '"' in text) else cell


def _written(source: str, answers: list[Answer]) -> str:
    return f"{source}\t{answers[0].text}\n" if source.strip() else "\n"
