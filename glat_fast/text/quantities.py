"""Reads the numbers of a text, each with its sign, scale and unit, by a language's conventions."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from itertools import islice
from typing import NamedTuple

from glat_fast.text.conventions import CURRENCIES, Conventions, Meanings

DIGITS = re.compile(r"[0-9]+(?:[.,:][0-9]+)*")
_NUMBER = re.compile(
    r"(?<![\w.,])(?:[0-9]{1,3}(?:[ \xa0\u202f][0-9]{3}(?![0-9]))+(?:[.,][0-9]+)?"
    rf"|[0-9]{{1,2}} ?h ?[0-9]{{2}}\b)|{DIGITS.pattern}"
)
_SIGN = re.compile(r"(?<![^\s(\[=:\"„“])(?<![0-9%] )[-−–+](?=[$£€]?\Z)")
_CURRENCY_BEFORE = re.compile(r"(?:(?<![A-Za-z])[A-Z]{0,3}[$£€¥₹]|\b[A-Z]{3}) ?\Z")
_SCALE = re.compile(r"[\s-]?(?:de )?([^\W\d_]+)")
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9, "tn": 10**12}
_UNIT = re.compile(r"\.?[\s-]?(?:de |d['’])?")
_WORDS = re.compile(r"[^\s,.;:!?()\"“”-]+")
_MOST_WORDS, _LONGEST_ENDING = 3, 2  # of a unit's name, and of its inflection


class Unit(NamedTuple):
    start: int
    end: int
    meanings: Meanings
    is_symbol: bool


@dataclass(eq=False)
class Quantity:
    start: int  # of its digits
    end: int
    text: str
    value: Decimal | None  # None if the language writes no number so: 1.2.3, 5:30 or 007
    sign: str = ""
    scale: int = 1
    scale_end: int = 0
    scale_is_sure: bool = True  # 5m may be metres
    unit: Unit | None = None

    @property
    def groups(self) -> list[str]:
        return re.findall("[0-9]+", self.text)


def value_of(text: str, decimal: str, group: str) -> Decimal | None:
    if (match := _form(decimal, group).fullmatch(text)) is None:
        return None
    return Decimal(f"{re.sub('[^0-9]', '', match[1])}.{match[2] or 0}")


@cache
def _form(decimal: str, group: str) -> re.Pattern[str]:
    between = rf"[\s{re.escape(group)}]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{between}[0-9]{{2,3}})*{between}[0-9]{{3}}"
    return re.compile(rf"({grouped}|0|[1-9][0-9]*)(?:{re.escape(decimal)}([0-9]+))?")


def read(text: str, language: Conventions | None, inflected: bool = False) -> list[Quantity]:
    """A model's output is `inflected`: a unit's name may have an ending, or end a compound."""
    return [at(text, *match.span(), language, inflected) for match in _NUMBER.finditer(text)]


def at(text: str, start: int, end: int, language: Conventions | None, inflected: bool) -> Quantity:
    symbols = (".", ",") if language is None else (language.decimal, language.group)
    number = Quantity(start, end, text[start:end], value_of(text[start:end], *symbols))
    number.scale_end = end
    if sign := _SIGN.search(text, max(0, start - 2), start):
        number.sign = "+" if sign[0] == "+" else "-"
    if language is None:
        return number
    before = _CURRENCY_BEFORE.search(text, max(0, start - 5), start)
    if before and (symbol := before[0].rstrip()):
        meanings = language.symbols.get(symbol) or language.symbols.get(symbol[-1])
        if meanings and not meanings.isdisjoint(CURRENCIES):
            number.unit = Unit(before.start(), before.start() + len(symbol), meanings, True)
    if word := _SCALE.match(text, end):
        short = _SHORT_SCALES.get(word[1].lower()) if word.start(1) == end or number.unit else None
        if scale := language.scales.get(word[1].lower(), short):
            number.scale, number.scale_end = scale, word.end()
            number.scale_is_sure = number.unit is not None or len(word[1]) > 1
    gap = _UNIT.match(text, number.scale_end if number.scale_is_sure else end)
    if number.unit is None and gap and (number.scale > 1 or not gap[0].startswith(".")):
        number.unit = unit_at(text, gap.end(), language, inflected)
    return number


def unit_at(text: str, start: int, language: Conventions, inflected: bool) -> Unit | None:
    """The longest that begins there."""
    ends = [word.end() for word in islice(_WORDS.finditer(text, start, start + 48), _MOST_WORDS)]
    for end in reversed(ends):
        if meanings := language.symbols.get(text[start:end]):
            return Unit(start, end, meanings, True)
        name = text[start:end].lower()
        for cut in range(1 + _LONGEST_ENDING * inflected):
            stem = name[: len(name) - cut]
            if (meanings := language.names.get(stem)) and (len(stem) > 3 or not cut):
                return Unit(start, end, meanings, False)
    word = text[start : ends[0]].lower() if ends and inflected else ""
    for first in range(3, len(word) - 4):  # as in Stundenkilometer
        if meanings := language.names.get(word[first:]) or language.names.get(word[first:-1]):
            return Unit(start, ends[0], meanings, False)
    return None


def named_units(text: str, language: Conventions, inflected: bool) -> list[Unit]:
    """Those in words, wherever they stand."""
    found: list[Unit] = []
    for word in _WORDS.finditer(text):
        if not inflected and word[0].lower() not in language.after_numbers:
            continue
        unit = unit_at(text, word.start(), language, inflected)
        if unit and not unit.is_symbol and not (found and unit.start < found[-1].end):
            found.append(unit)
    return found
