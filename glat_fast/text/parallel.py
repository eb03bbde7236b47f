"""Parallel text: files whose lines belong together, or one file with a tab in each line."""

import itertools
import logging
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, cast

from glat_fast.errors import UserError
from glat_fast.text.formats.delimited import unquoted
from glat_fast.text.formats.pairs import cell_text
from glat_fast.text.reading import open_lines

log = logging.getLogger(__name__)

Pair = tuple[str, str]
Valid = tuple[list[str], list[str]]  # held-out sources, and their references

_TELLING_ROWS = 100  # if all their cells are quoted, so are the rest


class Files(NamedTuple):
    source: Path
    target: Path | None  # None if the source holds both sides
    flag: str = "--tgt"  # that would have named the target

    def pairs(self, encoding: str) -> Iterator[Pair]:
        if self.target is None:
            return self._watched(self._columns(encoding))
        return cast(Iterator[Pair], rows([self.source, self.target], encoding))

    def read(self, encoding: str) -> tuple[list[str], list[str]]:
        sources, targets = zip(*self.pairs(encoding), strict=True)
        return list(sources), list(targets)

    def held_out(self, encoding: str) -> Valid:
        """Text to score a model on."""
        sources, targets = self.read(encoding)
        check_references(self.target or self.source, sources, targets)
        return sources, targets

    def _watched(self, pairs: Iterable[Pair]) -> Iterator[Pair]:
        sources, targets = array("i"), array("i")
        for pair in pairs:
            sources.append(len(pair[0]))
            targets.append(len(pair[1]))
            yield pair
        if slip := _slip(sources, targets):
            log.warning("in %s, %s", self.source, slip)

    def _columns(self, encoding: str) -> Iterator[Pair]:
        with open_lines(self.source, encoding, self._check) as lines:
            if (first := next(pairs := _pairs(lines), None)) is None:
                raise UserError(f"{self.source} is empty")
            yield from itertools.chain([first], pairs)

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
    alone = [not targets or _is_tsv(path) for path in sources]
    if alone.count(False) != len(targets):
        raise UserError(
            f"there are {len(targets)} --tgt for {len(sources)} --src. "
            "Beside pairs of files, a tab-separated one must be named *.tsv"
        )
    rest = iter(targets)
    return [Files(x, None if both else next(rest)) for x, both in zip(sources, alone, strict=True)]


def sources_and_any_targets(path: Path, encoding: str) -> Iterator[tuple[str, ...]]:
    """Each line alone; or its first two cells, in a file named *.tsv or with tabs throughout."""
    with open_lines(path, encoding) as reader:
        lines = iter(reader)
        first = list(itertools.islice(lines, _TELLING_ROWS))
        told = [line.strip().count("\t") for line in first if line.strip()]
        if told and (_is_tsv(path) or {*told} == {1}):
            if max(told) != 1:
                cause = f"a source and its translation are 2 columns, and it has {max(told) + 1}"
                raise reader.error(None, f"{cause}. Give sources alone in a file not named *.tsv")
            yield from _pairs(itertools.chain(first, lines))
        else:
            yield from zip(itertools.chain(first, lines))


def rows(
    paths: Sequence[Path], encoding: str, has_source: bool = True
) -> Iterator[tuple[str, ...]]:
    """A file and its translations, line by line. Any may end with extra blank lines.

    Any may hold pairs, if it is named *.tsv, or if `distill` wrote it from the source's pairs.
    """
    lengths, blank = [array("i") for _ in paths], True
    with ExitStack() as stack:
        files = [
            one_side(path, stack.enter_context(open_lines(path, encoding)), has_source and not n)
            for n, path in enumerate(paths)
        ]
        for row in itertools.zip_longest(*files):
            if has_source and row[0]:
                row = tuple(line and line.removeprefix(f"{row[0]}\t") for line in row)
            for each, line in zip(lengths, row, strict=True):
                if line is not None:
                    each.append(len(line.strip()))
            if None in row:
                blank = blank and not "".join(filter(None, row)).strip()
            else:
                yield row
    counts = [*map(len, lengths)]
    if blank and not min(counts):
        raise UserError(f"{' and '.join(map(str, paths))} {'are' if paths[1:] else 'is'} empty")
    if blank and has_source:  # a blank line at the end may make up for a missing one
        counts = [next((n for n in range(len(x), 0, -1) if x[n - 1]), 0) for x in lengths]
        longest = max(counts[1:])
        blank = longest == counts[0] or not (longest and counts[0])
    if not blank:
        other = next(n for n, count in enumerate(counts) if count != counts[0])
        slip = _slip(lengths[0], lengths[other])
        raise UserError(
            f"{paths[0]} has {counts[0]} lines, but {paths[other]} has {counts[other]}"
            + ", not counting blank ones at the end" * (counts != [*map(len, lengths)])
            + (f"; {slip}" if slip else "")
        )
    for path, theirs in zip(paths[1:], lengths[1:], strict=True):
        if slip := _slip(lengths[0], theirs):
            log.warning("between %s and %s, %s", paths[0], path, slip)


def one_side(path: Path, lines: Iterable[str], is_source: bool = False) -> Iterable[str]:
    """The file's `lines`; or of one named *.tsv, the first or the second column, if it has two."""
    if not _is_tsv(path):
        return lines
    return (cells[0 if is_source else -1] for cells in _cells(lines))


def output_for(references: Sequence[str], path: Path, encoding: str) -> list[str]:
    """A system's translations. Any of them may be blank."""
    with open_lines(path, encoding) as reader:
        lines = list(one_side(path, reader))
    shared = min(len(lines), len(references))
    slip = _slip([*map(len, references)], [*map(len, lines)])
    if any(map(str.strip, (*lines[shared:], *references[shared:]))):
        counts = f"{path} has {len(lines)} lines, but there are {len(references)} references"
        raise UserError(f"{counts}; {slip}" if slip else counts)
    if slip:
        log.warning("in %s, %s", path, slip)
    return lines[:shared] + [""] * (len(references) - shared)


def check_references(path: Path, sources: Sequence[str], references: Sequence[str]) -> None:
    if not any(map(str.strip, references)):
        raise UserError(f"{path} holds only blank references")
    for number, (source, reference) in enumerate(zip(sources, references, strict=True), 1):
        if source.strip() and not reference.strip():
            raise UserError(f"{path}: reference {number} is blank, and its source is not")


def _slip(sources: Sequence[int], targets: Sequence[int]) -> str | None:
    from glat_fast.text.alignment import first_slip  # --help need not wait for numpy

    if (slip := first_slip(sources, targets)) is None:
        return None
    where = f"{abs(slip.shift)} {'further down' if slip.shift > 0 else 'further up'}"
    return f"the alignment seems to slip near line {slip.line:,}: the translations stand {where}"


def _is_tsv(path: Path) -> bool:
    return ".tsv" in map(str.lower, path.suffixes[-2:])


def _pairs(lines: Iterable[str]) -> Iterator[Pair]:
    for source, *target in _cells(filter(str.strip, lines)):
        yield source, "".join(target)


def _cells(lines: Iterable[str]) -> Iterator[list[str]]:
    """The first two of each line, without a spreadsheet's quoting."""
    cells = (line.split("\t")[:2] for line in lines)
    first = list(itertools.islice(cells, _TELLING_ROWS))
    always = all(unquoted(cell) is not None for row in first if any(row) for cell in row)
    for row in itertools.chain(first, cells):
        yield [cell_text(cell, always) for cell in row]
