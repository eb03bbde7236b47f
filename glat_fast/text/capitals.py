"""Text in capitals, which a model has hardly seen, is given to it in ordinary case."""

import regex

from glat_fast.text.alphabet import Alphabet

_WORD = regex.compile(r"(?<![\p{L}\p{M}]['’])\p{L}[\p{L}\p{M}]*+|(?P<ending>\p{L}++)")
_CAPITALS = regex.compile(r"\p{Lu}{2}")
_KNOWN_PIECES = 2  # a word of more is likelier a name


def in_capitals(text: str) -> bool:
    """ß has no capital in common use."""
    return text.replace("ß", "").isupper() and _CAPITALS.search(text) is not None


def ordinary(text: str, alphabet: Alphabet, begins: bool) -> str:
    """Each word takes the case in which it has the fewest pieces: the one that the model knows."""

    def cased(match: regex.Match[str]) -> str:
        nonlocal begins
        word, first, begins = match[0], begins, False
        if match["ending"] or word == "I":
            return word.lower() if match["ending"] else word
        if first:
            return min(word.capitalize(), word, key=alphabet.pieces)
        lower, name = word.lower(), word.capitalize()
        forms = (name, lower) if alphabet.pieces(lower) > _KNOWN_PIECES else (lower, name)
        return min(*forms, word, key=alphabet.pieces)

    return _WORD.sub(cased, text)
