"""Tells at little cost the lines that are one sentence, with nothing to protect but numbers.

It may pass over such a line, but never takes another for one.
"""

import re
import string
from collections.abc import Iterator

from glat_fast.text import brackets, languages, sentences
from glat_fast.text.conventions import conventions
from glat_fast.text.letters import UNKNOWN
from glat_fast.text.sentence import Guard

_LETTERS = string.ascii_letters + "".join(filter(str.isalpha, map(chr, range(0xC0, 0x17F))))
_HARMLESS = ",'\"()’‘“”–—£€"
_SIGNS = {  # and what must hold after one
    "-": "(?!-)",
    ".": "(?=[A-Z0-9])",
    ":": r"(?: |(?<=\d:)\d)",
    ";": " ",
    "%": r"(?<=\d%)(?![^ ,.)])",
    "$": r"(?=\d)(?!\w*\$)",
}
_DIGIT = r"[0-9](?![-.][0-9]++[-.][0-9]|[,;]? -?[0-9][^ ]* -?[0-9])"  # of no date, and no list
# A word in small letters, a start that is no list mark, and no room for a word of 200 characters.
_SHAPE = r"""(?=.*?[a-z]{2})(?=[A-Za-z"'“‘][^)])(?!(?:.{100})*[^ ]{100})"""
_WORD, _NUMBER = re.compile("[a-z]"), re.compile("[0-9]")
_MANY_NUMBERS = re.compile(r"(?:[^0-9]++[0-9]++){16}")


class Plain:
    def __init__(self, guard: Guard, protect: bool) -> None:
        self._guard, self._protect = guard, protect
        unspelt = guard.alphabet.unspelt(f"{_LETTERS}{string.digits}{_HARMLESS}-.:;%$!?")

        def any_of(characters: str) -> str:
            return f"[{re.escape(''.join(c for c in characters if c not in unspelt))} ]"

        run, stops = any_of(_LETTERS + _HARMLESS) + "*+", any_of(".!?")
        signs = [re.escape(sign) + after for sign, after in _SIGNS.items() if sign not in unspelt]
        signs += [_DIGIT] * unspelt.isdisjoint(string.digits)

        def line(*inside: str, ending: str = "") -> re.Pattern[str]:
            body = f"{run}(?:(?:{'|'.join(inside) or '(?!)'}){run})*+"
            return re.compile(f"{_SHAPE}{body}{ending}(?<! )", re.DOTALL)

        closing = any_of("\"”’')")
        self._unbroken = line(*signs, ending=f"(?:{stops}{closing}?)?")
        self._with_stops = line(*signs, f"{stops}(?![a-z])")

    def others(self, lines: list[str]) -> list[int]:
        """The places of the lines that are not plain."""
        source, target = self._guard.source, self._guard.target
        return [
            index
            for index, line in enumerate(lines)
            if not (self._unbroken.fullmatch(line) or self._one_sentence(line))
            or _MANY_NUMBERS.match(line)
            or languages.is_translated(line, source, target)
        ]

    def _one_sentence(self, line: str) -> bool:
        matches = self._with_stops.fullmatch(line) is not None
        return matches and not any(sentences.starts(line, [], self._guard.source))

    def doubtful(self, sources: list[str], outputs: list[str]) -> Iterator[int]:
        """The places of the plain lines whose translations may need a repair."""
        if not self._protect:
            yield from (i for i, output in enumerate(outputs) if not output or UNKNOWN in output)
            return
        theirs = conventions(self._guard.source) if self._guard.target else None
        for index, (source, output) in enumerate(zip(sources, outputs, strict=True)):
            if (
                _NUMBER.search(source)
                or " " not in source
                or not _WORD.search(output)
                or brackets.may_be_unpaired(source, output)
                or self._guard.letters.may_lack(output)
                or (theirs is not None and theirs.may_name_a_unit(source))
            ):
                yield index
