"""Counts the characters of a corpus that a tokenizer does not give back."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np

from glat_fast.errors import UserError
from glat_fast.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)

MOST_NAMED = 12


class Spelling:
    """Of the sources and the targets, given some lines at a time."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._pairs = tokenizer, 0
        self._lost_sources = _Count(lambda c: tokenizer.unknown_id in tokenizer.encode([c])[0])
        self._lost_targets = _Count(lambda c: tokenizer.unknown_id in self._ids(c))
        self._lost_letters = _Count(lambda c: c.isalpha() and self._lost_sources.counts(c))
        self._rewritten = _Count(lambda c: not self._lost_targets.counts(c) and self._alters(c))

    def add(self, sources: list[str], targets: list[str]) -> None:
        self._pairs += len(sources)
        for lines, counts in (
            (sources, (self._lost_sources, self._lost_letters)),
            (targets, (self._lost_targets, self._rewritten)),
        ):
            text = unicodedata.normalize("NFC", "\n".join(lines))
            codes = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.int32))
            characters = [*map(chr, codes.nonzero()[0])]
            for count in counts:
                count.add(text, characters)

    def report(self) -> None:
        """Refuses text that mostly loses characters: of a source, only letters count for that."""
        for count, side in ((self._lost_targets, "targets"), (self._lost_letters, "sources")):
            if 2 * count.lines > self._pairs:
                raise UserError(
                    f"the tokenizer cannot spell {count.named()}, in {count.lines:,} of "
                    f"{self._pairs:,} {side}: train a new model, or start from one that knows them"
                )
        for count, verb, side in (
            (self._lost_sources, "cannot spell", "sources"),
            (self._lost_targets, "cannot spell", "targets"),
            (self._rewritten, "rewrites", "targets"),
        ):
            if count.lines:
                share = f"{count.lines:,} of {self._pairs:,} {side}"
                log.warning("the tokenizer %s %s, in %s", verb, count.named(), share)

    def _ids(self, character: str) -> list[int]:
        return self._tokenizer.encode_targets([character])[0]

    def _alters(self, character: str) -> bool:
        spelt = self._tokenizer.decode([self._ids(character)])[0]
        return spelt != character and not character.isspace()


class _Count:
    """The characters that pass a test, and the lines that hold one."""

    def __init__(self, test: Callable[[str], bool]) -> None:
        self._test, self._known = test, dict[str, bool]()
        self.characters, self.lines = Counter[str](), 0

    def counts(self, character: str) -> bool:
        if character not in self._known:
            self._known[character] = self._test(character)
        return self._known[character]

    def add(self, text: str, characters: list[str]) -> None:
        if found := "".join(map(re.escape, filter(self.counts, characters))):
            self.characters.update(re.findall(f"[{found}]", text))
            self.lines += len(re.findall(f"[{found}][^\n]*", text))

    def named(self) -> str:
        names = [
            f"{c if c.isprintable() else f'U+{ord(c):04X}'} ({count:,})"
            for c, count in self.characters.most_common(MOST_NAMED)
        ]
        more = len(self.characters) - len(names)
        return " ".join(names) + (f" and {more:,} more" if more else "")
