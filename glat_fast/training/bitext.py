"""The text that a student learns from: the user's sources, and a teacher's translations of them."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from glat_fast.atomic import atomically
from glat_fast.errors import UserError
from glat_fast.text.parallel import Files, Pair
from glat_fast.text.reading import open_lines
from glat_fast.training.run import Valid

MAX_HELD_OUT, HELD_OUT_SHARE = 300, 0.05


class Bitext(NamedTuple):
    """Two files in UTF-8. The target exists once the teacher has translated the whole source."""

    source: Path
    target: Path
    lines: int

    @classmethod
    def copied(
        cls, source: Path, target: Path | None, encoding: str, stem: Path, teacher: str
    ) -> "Bitext":
        """Reads the user's files once: they may be pipes, and a fault shows before any work.

        The name of a teacher's translation tells what it was made from, so a run finds it again.
        """
        copies = [stem.with_suffix(".source"), stem.with_suffix(".target")]
        digest, lines, blank = hashlib.sha256(teacher.encode()), 0, True
        with ExitStack() as stack:
            if target is None:
                rows: Iterable[tuple[str, ...]] = zip(
                    stack.enter_context(open_lines(source, encoding))
                )
            else:
                rows = Files(source, target).pairs(encoding)
            files = [stack.enter_context(atomically(path)) for path in copies[: 1 + bool(target)]]
            for row in rows:
                for file, line in zip(files, row, strict=True):
                    file.write(f"{line}\n".encode())
                digest.update(f"{row[0]}\n".encode())
                lines, blank = lines + 1, blank and not row[0].strip()
        if blank:
            raise UserError(f"{source} holds no text")
        taught = stem.with_name(f"teacher-{digest.hexdigest()[:16]}.txt")
        return cls(copies[0], taught if target is None else copies[1], lines)

    def pairs(self) -> Iterator[Pair]:
        return Files(self.source, self.target).pairs("utf-8")


def split(texts: list[Bitext], given: Bitext | None) -> tuple[Iterator[Pair], Valid | None]:
    """The pairs to train on, and those to validate on: `given`, or else a few that are held out."""
    total = sum(text.lines for text in texts)
    count = 0 if given else min(MAX_HELD_OUT, int(HELD_OUT_SHARE * total))
    held_out = {n * total // count for n in range(count)}

    def those(wanted: Callable[[int], bool]) -> Iterator[Pair]:
        every = itertools.chain.from_iterable(text.pairs() for text in texts)
        return (pair for index, pair in enumerate(every) if wanted(index))

    valid = list(given.pairs() if given else those(held_out.__contains__))
    sides = [source for source, _ in valid], [target for _, target in valid]
    return those(lambda index: index not in held_out), sides if valid else None
