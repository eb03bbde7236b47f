"""The training text, checked once and set aside on disk: it may be too large to hold, or a pipe."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

from glat_fast.errors import UserError
from glat_fast.parallel import Pair
from glat_fast.reading import LineDigest

_LINES_AT_ONCE = 20_000


class Text:
    def __init__(self, parts: Iterable[Iterable[Pair]], files: list[IO[str]]) -> None:
        self._files, digests, blank = files, (LineDigest(), LineDigest()), True
        self.sizes: list[int] = []  # the pairs in each part
        for pairs in map(iter, parts):
            while chunk := list(itertools.islice(pairs, _LINES_AT_ONCE)):
                sides = zip(*chunk, strict=True)
                for lines, file, digest in zip(sides, files, digests, strict=True):
                    file.write("\n".join(lines) + "\n")
                    digest.update(lines)
                    blank = blank and not any(map(str.strip, lines))
            self.sizes.append(digests[0].lines - sum(self.sizes))
        if blank:
            raise UserError("the training files hold only empty lines")
        self.digest = "".join(digest.text() for digest in digests)

    def lines(self) -> Iterator[str]:
        """The sources, and then the targets."""
        return itertools.chain(*map(_lines, self._files))

    def chunks(self) -> Iterator[tuple[list[str], list[str]]]:
        sources, targets = map(_lines, self._files)
        while chunk := list(itertools.islice(sources, _LINES_AT_ONCE)):
            yield chunk, list(itertools.islice(targets, len(chunk)))


@contextmanager
def set_aside(*parts: Iterable[Pair]) -> Iterator[Text]:
    with (
        TemporaryFile("w+", encoding="utf-8", newline="\n") as sources,
        TemporaryFile("w+", encoding="utf-8", newline="\n") as targets,
    ):
        yield Text(parts, [sources, targets])


def _lines(file: IO[str]) -> Iterator[str]:
    file.seek(0)
    return (line[:-1] for line in file)
