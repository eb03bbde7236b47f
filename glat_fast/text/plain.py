"""Keeps most lines out of Python: those that are one sentence, with nothing to protect but numbers.

csrc/text tells them, and repairs their translations, without the GIL.
"""

from collections.abc import Callable

from glat_fast import _text
from glat_fast.text import languages, sentences
from glat_fast.text.conventions import language
from glat_fast.text.letters import UNKNOWN
from glat_fast.text.sentence import Align, Guard


class Plain:
    def __init__(self, guard: Guard, protect: bool) -> None:
        self._guard, self._protect = guard, protect
        unspelt = "".join(guard.alphabet.unspelt(_text.PlainLines.alphabet()))
        self._lines = _text.PlainLines(unspelt, languages.telling_words(guard.source))

    def others(self, lines: list[str]) -> list[int]:
        """The places of the lines that are not plain."""
        source, target = self._guard.source, self._guard.target
        return [
            at
            for at, doubts in self._lines.doubts(lines)
            if doubts & _text.NOT_PLAIN
            or (doubts & _text.MAY_BE_SENTENCES and any(sentences.starts(lines[at], [], source)))
            or (
                doubts & _text.MAY_BE_FOREIGN and languages.is_translated(lines[at], source, target)
            )
        ]

    def mended(
        self, sources: list[str], outputs: list[str], align: Callable[[int], Align | None]
    ) -> tuple[dict[int, str], list[int]]:
        """The translations that a repair changes, and the places of those left to `Sentence`."""
        if not self._protect:
            return {}, [at for at, output in enumerate(outputs) if not output or UNKNOWN in output]
        theirs, ours = language(self._guard.source), language(self._guard.target)
        umlauts = self._guard.letters.umlauts
        return _text.mended_lines(sources, outputs, theirs, ours, umlauts, align)
