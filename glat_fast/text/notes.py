"""What needs a person's eye in a translation."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

log = logging.getLogger(__name__)

FLAGS = {"cut": "cut", "copied": "copied untranslated", "repaired": "repaired"}
FLAGS |= {"retried": "retried", "doubtful": "doubtful"}
MOST_WARNINGS = 100  # in one job


class Note(NamedTuple):
    flag: str
    warning: str = ""  # follows the line's number


REPAIRED, RETRIED, DOUBTFUL, COPIED = map(Note, ("repaired", "retried", "doubtful", "copied"))
NOTHING = Note("copied", "has a sentence for which the model wrote no word")
LOOPED = Note("cut", "has a sentence whose translation did not end, and was cut")


def flags(notes: Iterable[Note]) -> list[str]:
    return [flag for flag in FLAGS if any(note.flag == flag for note in notes)]


class Tally:
    """Warns of the first notes, and counts the records that have each flag."""

    def __init__(self, counts: dict[str, int] | None = None, locates: bool = False) -> None:
        """It `locates` doubtful sentences too for a document, whose output has no flags."""
        self.counts, self._warned = Counter(counts), 0
        self._doubt = "has a doubtful sentence" * locates

    def add(self, line: int, notes: list[Note]) -> None:
        self.counts.update(flags(notes))
        self.warn(line, notes)

    def warn(self, line: int, notes: list[Note]) -> None:
        for note in dict.fromkeys(notes):
            warning = self._doubt if note == DOUBTFUL else note.warning
            if warning and self._warned < MOST_WARNINGS:
                log.warning("line %d %s", line, warning)
                self._warned += 1

    def __str__(self) -> str:
        return ", ".join(f"{self.counts[flag]:,} {words}" for flag, words in FLAGS.items())
