"""Reads the numbers of a text, each with its sign, scale and unit, by a language's conventions."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from glat_fast import _text
from glat_fast.text.conventions import Conventions, Meanings

DIGITS = re.compile(r"[0-9]+(?:[.,:][0-9]+)*")
_GROUP = re.compile("[0-9]+")
_OF_NO_LANGUAGE = _text.QuantityReader()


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
    value: int | Fraction | None  # None if the language writes no number so: 1.2.3, 5:30 or 007
    sign: str
    scale: int
    scale_end: int
    scale_is_sure: bool  # 5m may be metres
    unit: Unit | None

    def __post_init__(self) -> None:
        self.groups: list[str] = _GROUP.findall(self.text)


def value_of(text: str, decimal: str, group: str) -> int | Fraction | None:
    return _exact(_text.value_of(text, decimal, group))


def read(text: str, language: Conventions | None, inflected: bool = False) -> list[Quantity]:
    """A model's output is `inflected`: a unit's name may have an ending, or end a compound."""
    return [_quantity(text, found) for found in _reader(language).read(text, inflected)]


def at(text: str, start: int, end: int, language: Conventions | None, inflected: bool) -> Quantity:
    return _quantity(text, _reader(language).at(text, start, end, inflected))


def named_units(text: str, language: Conventions, inflected: bool) -> list[Unit]:
    """Those in words, wherever they stand."""
    return [*map(Unit._make, language.reader.named_units(text, inflected))]


def _reader(language: Conventions | None) -> _text.QuantityReader:
    return _OF_NO_LANGUAGE if language is None else language.reader


def _quantity(text: str, found: tuple[Any, ...]) -> Quantity:
    start, end, value, sign, scale, scale_end, sure, unit = found
    unit = unit and Unit._make(unit)
    return Quantity(start, end, text[start:end], _exact(value), sign, scale, scale_end, sure, unit)


def _exact(value: str) -> int | Fraction | None:
    return Fraction(value) if "." in value else int(value) if value else None
