"""Parallel text: files whose lines belong together, or one file with a tab in each line."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, cast

from glat_fast.errors import UserError
from glat_fast.text.formats.delimited import unquoted
from glat_fast.text.reading import open_lines

Pair = tuple[str, str]

_TELLING_ROWS = 100  # if all their cells are quoted, so are the rest


class Files(NamedTuple):
    source: Path
    target: Path | None  # None if the source holds both sides
    flag: str = "--tgt"  # that would have named the target

    def pairs(self, encoding: str) -> Iterator[Pair]:
        if self.target is None:
            return self._columns(encoding)
        return cast(Iterator[Pair], rows([self.source, self.target], encoding))

    def read(self, encoding: str) -> tuple[list[str], list[str]]:
        sources, targets = zip(*self.pairs(encoding), strict=True)
        return list(sources), list(targets)

    def _columns(self, encoding: str) -> Iterator[Pair]:
        with open_lines(self.source, encoding, self._check) as lines:
            cells = (line.split("\t")[:2] for line in lines if line.strip())
            if not (first := list(itertools.islice(cells, _TELLING_ROWS))):
                raise UserError(f"{self.source} is empty")
            always = all(unquoted(cell) is not None for row in first for cell in row)
            for source, target in itertools.chain(first, cells):
                yield _unquoted(source, always), _unquoted(target, always)

    def _check(self, line: str) -> None:
        if "\t" not in line and line.strip():
            raise UserError(
                f"it has no tab. Without {self.flag}, a line is a source, a tab and its translation"
            )
        if (count := line.rstrip().count("\t") + 1) > 2:
            raise UserError(f"it has {count} columns, not 2: choose them, as cut -f1,2 does")


def matched(sources: Sequence[Path], targets: Sequence[Path]) -> list[Files]:
    """Each source takes the next target. If there are too few, a .tsv file takes none."""
    if len(sources) == len(targets):
        return list(map(Files, sources, targets))
    alone = [not targets or ".tsv" in map(str.lower, path.suffixes[-2:]) for path in sources]
    if alone.count(False) != len(targets):
        raise UserError(
            f"there are {len(targets)} --tgt for {len(sources)} --src. "
            "Beside pairs of files, a tab-separated one must be named *.tsv"
        )
    rest = iter(targets)
    return [Files(x, None if both else next(rest)) for x, both in zip(sources, alone, strict=True)]


def rows(paths: Sequence[Path], encoding: str) -> Iterator[tuple[str, ...]]:
    """Files whose lines belong together. Any may end with extra blank lines."""
    counts, blank = [0] * len(paths), True
    with ExitStack() as stack:
        files = [stack.enter_context(open_lines(path, encoding)) for path in paths]
        for row in itertools.zip_longest(*files):
            counts = [count + (line is not None) for count, line in zip(counts, row, strict=True)]
            if None in row:
                blank = blank and not "".join(filter(None, row)).strip()
            else:
                yield row
    if not blank:
        other = next(n for n, count in enumerate(counts) if count != counts[0])
        raise UserError(f"{paths[0]} has {counts[0]} lines, but {paths[other]} has {counts[other]}")
    if not min(counts):
        raise UserError(f"{' and '.join(map(str, paths))} are empty")


def _unquoted(cell: str, always: bool) -> str:
    """A spreadsheet quotes every cell, or those whose quotes it doubles. Others are the text's."""
    text = unquoted(cell)
    return text if text is not None and (always or '"' in text) else cell
