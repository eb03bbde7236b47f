"""What a model's tokenizer can spell, learned by asking it."""

import re
import unicodedata
from functools import lru_cache
from typing import Protocol

_JOINERS = "\u200b\u200c\u200d"
# They are spelling in Arabic and Indic scripts, and part the words of Thai.
_JOINED = re.compile("[\u0600-\u0dff][\u200c\u200d]|[\u0e00-\u0eff]\u200b")
_ALTERED = (
    "<su",
    "<fraction",
    "<circle",
    "<font",
    "<square",
)  # 10⁶ is not 106, but a wide ? is a ?


class Speller(Protocol):
    def encode(self, lines: list[str]) -> list[list[int]]: ...

    def decode(self, rows: list[list[int]]) -> list[str]: ...


class Alphabet:
    def __init__(self, speller: Speller) -> None:
        self._speller = speller
        self._spelt: set[str] = set()
        self._unspelt: set[str] = set()
        self.spells = lru_cache(1 << 16)(self._spells)
        self.pieces = lru_cache(1 << 16)(self._pieces)

    def unspelt(self, text: str) -> set[str]:
        """The characters of `text` that the tokenizer would lose or alter."""
        if self._spelt.issuperset(text):
            return set()
        for character in set(text) - self._spelt - self._unspelt:
            (self._spelt if self.spells(character) else self._unspelt).add(character)
        return self._unspelt.intersection(text)

    def for_model(self, text: str) -> str:
        """Unless it can all be spelt: with accents composed, and no needless invisible mark."""
        if text.isascii() or not (unspelt := self.unspelt(text)):
            return text
        kept = [x for x in _JOINERS if not self.pieces(x)] if _JOINED.search(text) else []
        invisible = {ord(c): None for c in unspelt if is_invisible(c) and c not in kept}
        return unicodedata.normalize("NFC", text.translate(invisible))

    def _spells(self, text: str) -> bool:
        """White space need not come back as it was, and nor need a variant of a character.

        A tokenizer of whole words may spell a word, and none of its letters.
        """
        (spelt,) = self._speller.decode(self._speller.encode([text]))
        if spelt == text or text.isspace():
            return True
        altered = any(unicodedata.decomposition(x).startswith(_ALTERED) for x in text)
        return not altered and spelt == unicodedata.normalize("NFKC", text)

    def _pieces(self, word: str) -> int:
        return len(self._speller.encode([word])[0])


def is_invisible(character: str) -> bool:
    """Such as a zero-width space, a soft hyphen or a mark of direction."""
    return unicodedata.category(character) == "Cf"
