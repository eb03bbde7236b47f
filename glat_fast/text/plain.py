"""Keeps most lines out of Python: those with nothing to protect but numbers.

csrc/text tells them, and repairs their translations, without the GIL.
"""

import itertools
from collections.abc import Callable

from glat_fast import _text
from glat_fast.text import languages, sentences
from glat_fast.text.conventions import language
from glat_fast.text.layout import Layout, Part
from glat_fast.text.letters import UNKNOWN
from glat_fast.text.options import TextOptions
from glat_fast.text.sentence import Align, Guard, Sentence


class Bare(Sentence):
    """One of a line's several sentences, which are all plain."""


class Plain:
    def __init__(self, guard: Guard, options: TextOptions) -> None:
        self._guard, self._protect, self._split = guard, options.protect, options.split
        unspelt = "".join(guard.alphabet.unspelt(_text.PlainLines.alphabet()))
        self._lines = _text.PlainLines(unspelt, languages.telling_words(guard.source, guard.target))

    def others(self, lines: list[str]) -> dict[int, Layout | None]:
        """By their places, those that are not one plain sentence. Several come laid out."""
        found: dict[int, Layout | None] = {}
        for at, doubts in self._lines.doubts(lines):
            several = self._split and doubts & _text.MAY_BE_SENTENCES
            if several and (starts := [*sentences.starts(lines[at], [], self._guard.source)]):
                found[at] = self._laid_out(lines[at], starts)
            elif not self._is_plain(lines[at], doubts):
                found[at] = None
        return found

    def _is_plain(self, sentence: str, doubts: int) -> bool:
        if doubts & _text.MAY_BE_FOREIGN:
            return not languages.is_translated(sentence, self._guard.source, self._guard.target)
        return not doubts & _text.NOT_PLAIN

    def _laid_out(self, line: str, starts: list[int]) -> Layout | None:
        pieces = [line[a:b] for a, b in itertools.pairwise([0, *starts, len(line)])]
        texts, parts = [piece.rstrip() for piece in pieces], list[Part]()
        if not all(self._is_plain(texts[at], doubts) for at, doubts in self._lines.doubts(texts)):
            return None
        for piece, text in zip(pieces, texts, strict=True):
            parts += Bare(text), piece[len(text) :]
        return Layout(parts)

    def mended(
        self, sources: list[str], outputs: list[str], align: Callable[[int], Align | None]
    ) -> tuple[dict[int, str], list[int]]:
        """The translations that a repair changes, and the places of those left to `Sentence`."""
        if not self._protect:
            return {}, [at for at, output in enumerate(outputs) if not output or UNKNOWN in output]
        theirs, ours = language(self._guard.source), language(self._guard.target)
        umlauts = self._guard.letters.umlauts
        return _text.mended_lines(sources, outputs, theirs, ours, umlauts, align)
