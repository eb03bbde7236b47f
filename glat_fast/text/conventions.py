"""How a language writes numbers, units, currencies and times of day: CLDR's data, through Babel."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from typing import Any

import babel
from babel import numbers, units

from glat_fast import _text

Meanings = list[str]  # CLDR's units, and currencies' codes: a pound may be either

_UNITS = {
    "length": "millimeter centimeter meter kilometer inch foot yard mile nautical-mile",
    "area": "square-meter square-kilometer square-foot square-inch square-mile acre hectare",
    "volume": "milliliter liter cubic-meter cubic-foot gallon pint quart fluid-ounce barrel",
    "mass": "milligram gram kilogram tonne ton ounce pound stone",
    "speed": "kilometer-per-hour mile-per-hour knot",
    "temperature": "celsius fahrenheit",
    "angle": "degree",
    "digital": "byte kilobyte megabyte gigabyte terabyte kilobit megabit gigabit",
    "power": "watt kilowatt megawatt gigawatt horsepower",
    "concentr": "percent",
    "duration": "second minute hour day week month year",
}
UNITS = [f"{kind}-{name}" for kind, names in _UNITS.items() for name in names.split()]
CURRENCIES = [
    "USD", "EUR", "GBP", "JPY", "CNY", "INR", "CHF", "RUB", "KRW", "CAD", "AUD", "SEK", "PLN",
]  # fmt: skip
# A name of the first also stands for the second.
_INCLUDES = {
    "mass-ton": "mass-tonne",
    "speed-mile-per-hour": "length-mile",
    "speed-kilometer-per-hour": "length-kilometer",
}
# What CLDR lacks. Symbols are any language's.
_SYMBOLS = {
    "m": "length-meter",
    "g": "mass-gram",
    "lbs": "mass-pound",
    "mph": "speed-mile-per-hour",
}
_SYMBOLS |= {"$": "USD", "US$": "USD", "£": "GBP", "€": "EUR", "kph": "speed-kilometer-per-hour"}
_ALSO_WORDS = ("in", "st", "hp", "mi", "pt", "ac")
_PLURALS = (2, 1, 5, 20)  # a number of each class; the first is the one to write


class _Conventions:
    def __init__(self, language: str) -> None:
        self._language, self._locale = language, babel.Locale.parse(language)
        self._variants = [self._locale, *[babel.Locale("en", "GB")] * (language == "en")]
        self._counts = {self._locale.plural_form(n): n for n in _PLURALS}.values()

    def native(self) -> _text.Language:
        decimal, group = numbers.get_decimal_symbol, numbers.get_group_symbol
        scales = {word.lower(): scale for word, scale in self._scale_words() if len(word) > 1}
        names = self._names()
        return _text.Language(
            decimal(self._locale)[0], group(self._locale)[0], scales, names, self._symbols(names),
            self._language == "en", self._day_periods("format"), self._day_periods("stand-alone"),
            self._spelt, self._scale_word, self._unit_name,
        )  # fmt: skip

    def _scale_word(self, scale: int, singular: bool) -> str:
        return next((word for word, its in self._scale_words(singular) if its == scale), "")

    def _names(self) -> dict[str, Meanings]:
        """Of units and currencies, in lower case."""
        names = defaultdict[str, set[str]](set)
        for unit in UNITS:
            for name in self._unit_names(unit, "long"):
                names[name.lower()] |= {unit, _INCLUDES.get(unit, unit)}
        for code in CURRENCIES:
            for count in self._counts:
                names[self._currency_word(code, count).lower()].add(code)
                names[numbers.get_currency_name(code, count, self._locale).lower()].add(code)
        return {name: sorted(meanings) for name, meanings in names.items() if name}

    def _symbols(self, names: dict[str, Meanings]) -> dict[str, Meanings]:
        found = {code: code for code in CURRENCIES} | _SYMBOLS
        found |= {numbers.get_currency_symbol(code, self._locale): code for code in CURRENCIES}
        for unit in UNITS:
            for symbol in self._unit_names(unit, "short"):
                is_word = symbol in _ALSO_WORDS or symbol.lower() in names
                if not (is_word or (len(symbol) == 1 and symbol not in "%°")):
                    found.setdefault(symbol, unit)
        return {text: sorted({x, _INCLUDES.get(x, x)}) for text, x in found.items()}

    def _unit_name(self, meanings: Meanings, singular: bool) -> str:
        """Of the most particular among them: a speed before its length."""
        meaning, count = max(meanings, key=lambda x: (len(x), x)), 1 if singular else _PLURALS[0]
        if meaning in CURRENCIES:
            return self._currency_word(meaning, count)
        return _without_number(units.format_unit(count, meaning, "long", locale=self._locale))

    def _day_periods(self, context: str) -> dict[str, str]:
        """Words for a time's half of the day: "am", "pm" or "night"."""
        halves = {"morn": "am", "afte": "pm", "even": "pm", "nigh": "night"}
        words = self._locale.day_periods[context]["wide"]
        return {word.lower(): halves[x[:4]] for x, word in words.items() if x[:4] in halves}

    def _spelt(self, number: int) -> list[str]:
        """Its cardinals and ordinals in words, in lower case, and the longest first."""
        from unicode_rbnf import FormatPurpose

        words = set[str]()
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
            with suppress(Exception):  # it lacks the language or the rule, and has no base class
                result = _speller(self._language).format_number(number, purpose)
                words |= {word.lower() for word in result.text_by_ruleset.values()}
        return sorted(words, key=lambda word: (-len(word), word))

    def _scale_words(self, singular: bool | None = None) -> Iterator[tuple[str, int]]:
        """The long ones first."""
        for length in ("long", "short"):
            by_plural = self._locale.compact_decimal_formats.get(length, {})
            wanted = {True: ("one", "other"), False: ("other",), None: [*by_plural]}[singular]
            for plural in wanted:
                for size, form in by_plural.get(plural, {}).items():
                    word = re.sub(r"[0'.\s]", "", form.pattern)
                    if form.pattern.count("0") == 1 and word:
                        yield word, int(size)

    def _unit_names(self, unit: str, length: Any) -> set[str]:
        return {
            _without_number(units.format_unit(count, unit, length, locale=locale))
            for locale in self._variants
            for count in self._counts
        }

    def _currency_word(self, code: str, count: int) -> str:
        """Without its country, which a text that says "dollars" does not tell."""
        name = numbers.get_currency_name(code, count, self._locale)
        english = numbers.get_currency_name(code, count, "en").split()[-1].lower()
        words = {word.lower(): word for word in re.split(r"[\s-]", name)}
        near = get_close_matches(english, words, 1)
        return words[near[0]] if near else name.split()[0]


@cache
def language(code: str | None) -> _text.Language | None:
    """None for a language that is not known, to us or to CLDR."""
    try:
        conventions = _Conventions(code or "")
    except (ValueError, babel.UnknownLocaleError):
        return None
    return conventions.native()


@cache
def _speller(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)


def _without_number(text: str) -> str:
    return " ".join(re.sub(r"^\d+|\d+$", "", text).split())
