"""Tells at little cost the lines that are one sentence, with nothing to protect but numbers.

It may pass over such a line, but never takes another for one.
"""

import re
import string
from collections.abc import Iterator

from glat_fast.text import sentences
from glat_fast.text.alphabet import Alphabet

_LETTERS = string.ascii_letters + "".join(filter(str.isalpha, map(chr, range(0xC0, 0x17F))))
_HARMLESS = string.digits + ",'\"()’‘“”–—£€"
_SIGNS = {  # and what must hold after one
    "-": r"(?!-|\d\d-\d)",
    ".": "(?=[A-Z0-9])",
    ":": r"(?: |(?<=\d:)\d)",
    ";": " ",
    "%": r"(?<=\d%)(?![^ ,.)])",
    "$": r"(?=\d)",
}
# A small letter, a start that is no list mark, and no room for a word of 200 characters.
_SHAPE = r"""(?=[^a-z]*+[a-z])(?=[A-Za-z"'“‘][^)])(?!(?:.{100})*[^ ]{100})"""
_WORD = re.compile("[a-z]")
_NUMBER = re.compile(r"[0-9](?:[.,: ]?[0-9])*")


class Plain:
    def __init__(self, alphabet: Alphabet, language: str) -> None:
        self._language, unspelt = language, alphabet.unspelt(f"{_LETTERS}{_HARMLESS}-.:;%$!?")

        def any_of(characters: str) -> str:
            return f"[{re.escape(''.join(c for c in characters if c not in unspelt))} ]"

        run, stops = any_of(_LETTERS + _HARMLESS) + "*+", any_of(".!?")
        signs = [re.escape(sign) + after for sign, after in _SIGNS.items() if sign not in unspelt]

        def line(*inside: str, ending: str = "") -> re.Pattern[str]:
            body = f"{run}(?:(?:{'|'.join(inside) or '(?!)'}){run})*+"
            return re.compile(f"{_SHAPE}{body}{ending}(?<! )", re.DOTALL)

        closing = any_of("\"”’')")
        self._unbroken = line(*signs, ending=f"(?:{stops}{closing}?)?")
        self._with_stops = line(*signs, f"{stops}(?![a-z])")

    def others(self, lines: list[str]) -> list[int]:
        """The places of the lines that are not plain."""
        doubted = [i for i, match in enumerate(map(self._unbroken.fullmatch, lines)) if not match]
        return [i for i in doubted if not self._one_sentence(lines[i])]

    def _one_sentence(self, line: str) -> bool:
        matches = self._with_stops.fullmatch(line) is not None
        return matches and not any(sentences.starts(line, [], self._language))


def doubtful(sources: list[str], outputs: list[str]) -> Iterator[int]:
    """The places of the plain lines that came out with no word, or with other numbers."""
    pairs = zip(map(_NUMBER.findall, sources), map(_WORD.search, outputs), strict=False)
    for index, (numbers, word) in enumerate(pairs):
        if not word or (numbers and numbers != _NUMBER.findall(outputs[index])):
            yield index
