"""Text in capitals or in lower case, which a model has hardly seen, is given to it recased."""

import re

import regex

from glat_fast.text.alphabet import Alphabet

_WORD = regex.compile(r"(?<![\p{L}\p{M}]['’])\p{L}[\p{L}\p{M}]*+|(?P<ending>\p{L}++)")
_CAPITALS = regex.compile(r"\p{Lu}{2}")
_CASELESS = regex.compile(r"\p{Lo}")
_FIRST_WORD = re.compile(r"[\"'“‘„«(¿¡]*+([^\W\d_]++)(?![\w@/]|\.\w)")
_LONE_I = re.compile(r"i(?<![^ \"“(]i)(?=[ ,!?]|['’](?:m|d|ve|ll)\b|\.?\Z)")
_SMALL_WORD = re.compile(r"(?<![\w'’@./#-])[a-z]{2,}\b(?![@/'’]|\.\w)")
_KNOWN_PIECES = 2  # a word of more is likelier a name


def in_capitals(text: str) -> bool:
    """ß has no capital in common use."""
    upper = text.replace("ß", "").isupper()
    return upper and _CAPITALS.search(text) is not None and not _CASELESS.search(text)


def recased(text: str, alphabet: Alphabet, language: str, begins: bool) -> str:
    """With capitals for its first word, "i" and names, unless the model knows only lower case."""

    def named(word: re.Match[str]) -> str:
        name = word[0].title()
        return name if alphabet.pieces(name) + 2 <= alphabet.pieces(word[0]) else word[0]

    english = language == "en" and alphabet.pieces("The") == 1 and alphabet.spells("The")
    text = _SMALL_WORD.sub(named, text) if english and begins and text.islower() else text
    text = _LONE_I.sub("I", text) if english else text
    if not (begins and (first := _FIRST_WORD.match(text)) and (word := first[1]).islower()):
        return text
    known = english or alphabet.pieces(word.title()) <= alphabet.pieces(word)
    if not (known and alphabet.spells(word.title())):
        return text
    return text[: first.start(1)] + word.title() + text[first.end(1) :]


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
