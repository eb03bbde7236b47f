"""Counts the characters of a corpus that a tokenizer does not give back."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from glat_fast.errors import UserError
from glat_fast.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MOST_NAMED = 12

_Rows = list[list[int]]


class Spelling:
    """It is given some lines at a time, with their ids."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._pairs = tokenizer, 0
        self._sources, self._letters, self._targets, self._rewritten = (_Count() for _ in range(4))
        self._lost_in_source, self._lost_in_target = (
            lru_cache(1 << 16)(partial(_lost, encode, tokenizer.unknown_id))
            for encode in (tokenizer.encode, tokenizer.encode_targets)
        )

    def add_sources(self, lines: list[str], rows: _Rows) -> None:
        self._pairs += len(lines)
        for line in self._with_unknowns(lines, rows):
            self._sources.add(lost := "".join(map(self._lost_in_source, line.split())))
            self._letters.add([*filter(str.isalpha, lost)])

    def add_targets(self, lines: list[str], rows: _Rows) -> None:
        for line in self._with_unknowns(lines, rows):
            self._targets.add("".join(map(self._lost_in_target, line.split())))
        codes = np.bincount(np.frombuffer("".join(lines).encode("utf-32-le"), np.int32))
        if altered := "".join(filter(self._alters, map(chr, codes.nonzero()[0]))):
            for found in map(re.compile(f"[{re.escape(altered)}]").findall, lines):
                self._rewritten.add(found)

    def report(self) -> None:
        """Refuses text that mostly loses characters: of a source, only letters count for that."""
        for count, side in ((self._targets, "targets"), (self._letters, "sources")):
            if 2 * count.lines > self._pairs:
                raise UserError(
                    f"the tokenizer cannot spell {count.named()}, in {count.lines:,} of "
                    f"{self._pairs:,} {side}: train a new model, or start from one that knows them"
                )
        for count, verb, side in (
            (self._sources, "cannot spell", "sources"),
            (self._targets, "cannot spell", "targets"),
            (self._rewritten, "rewrites", "targets"),
        ):
            if count.lines:
                share = f"{count.lines:,} of {self._pairs:,} {side}"
                log.warning("the tokenizer %s %s, in %s", verb, count.named(), share)

    def _with_unknowns(self, lines: list[str], rows: _Rows) -> list[str]:
        unknown = self._tokenizer.unknown_id
        return [line for line, ids in zip(lines, rows, strict=True) if unknown in ids]

    def _alters(self, character: str) -> bool:
        rows = self._tokenizer.encode_targets([character])
        if character.isspace() or self._tokenizer.unknown_id in rows[0]:
            return False
        return self._tokenizer.decode(rows) != [character]


def _lost(encode: Callable[[list[str]], _Rows], unknown: int, word: str) -> str:
    """A tokenizer of whole words may spell a word, and none of its letters."""
    if unknown not in encode([word])[0]:
        return ""
    return "".join(c for c in unicodedata.normalize("NFC", word) if unknown in encode([c])[0])


class _Count:
    def __init__(self) -> None:
        self.characters, self.lines = Counter[str](), 0

    def add(self, of_a_line: Sequence[str]) -> None:
        self.characters.update(of_a_line)
        self.lines += bool(of_a_line)

    def named(self) -> str:
        names = [
            f"{c if c.isprintable() else f'U+{ord(c):04X}'} ({count:,})"
            for c, count in self.characters.most_common(MOST_NAMED)
        ]
        more = len(self.characters) - len(names)
        return " ".join(names) + (f" and {more:,} more" if more else "")
