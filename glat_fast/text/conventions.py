"""How a language writes numbers, units, currencies and times of day: CLDR's data, through Babel."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache
from typing import Any

import babel
from babel import numbers, units

from glat_fast import _text

Meanings = frozenset[str]  # CLDR's units, and currencies' codes: a pound may be either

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


class Conventions:
    """Tables are made on first use."""

    def __init__(self, language: str) -> None:
        self.language, self._locale = language, babel.Locale.parse(language)
        self._variants = [self._locale, *[babel.Locale("en", "GB")] * (language == "en")]
        self.decimal = numbers.get_decimal_symbol(self._locale)
        self.group = numbers.get_group_symbol(self._locale)
        self._counts = {self._locale.plural_form(n): n for n in _PLURALS}.values()
        self.spelt, self.scale_word = lru_cache(1024)(self._spelt), cache(self._scale_word)
        self.name = cache(self._name)

    @cached_property
    def scales(self) -> dict[str, int]:
        """Such as "million" and "mio", in lower case."""
        return {word.lower(): scale for word, scale in self._scale_words() if len(word) > 1}

    def _scale_word(self, scale: int, singular: bool) -> str | None:
        words = [word for word, its in self._scale_words(singular) if its == scale]
        return words[0] if words else None

    @cached_property
    def names(self) -> dict[str, Meanings]:
        """Of units and currencies, in lower case."""
        names = defaultdict[str, set[str]](set)
        for unit in UNITS:
            for name in self._unit_names(unit, "long"):
                names[name.lower()] |= {unit, _INCLUDES.get(unit, unit)}
        for code in CURRENCIES:
            for count in self._counts:
                names[self._currency_word(code, count).lower()].add(code)
                names[numbers.get_currency_name(code, count, self._locale).lower()].add(code)
        return {name: frozenset(meanings) for name, meanings in names.items() if name}

    @cached_property
    def reader(self) -> _text.QuantityReader:
        units = (
            {x: sorted(its) for x, its in table.items()} for table in (self.names, self.symbols)
        )
        return _text.QuantityReader(self.decimal[0], self.group[0], self.scales, *units)

    @cached_property
    def symbols(self) -> dict[str, Meanings]:
        found = {code: code for code in CURRENCIES} | _SYMBOLS
        found |= {numbers.get_currency_symbol(code, self._locale): code for code in CURRENCIES}
        for unit in UNITS:
            for symbol in self._unit_names(unit, "short"):
                is_word = symbol in _ALSO_WORDS or symbol.lower() in self.names
                if not (is_word or (len(symbol) == 1 and symbol not in "%°")):
                    found.setdefault(symbol, unit)
        return {text: frozenset([x, _INCLUDES.get(x, x)]) for text, x in found.items()}

    def _name(self, meanings: Meanings, singular: bool) -> str:
        """Of the most particular among them: a speed before its length."""
        meaning, count = max(meanings, key=lambda x: (len(x), x)), 1 if singular else _PLURALS[0]
        if meaning in CURRENCIES:
            return self._currency_word(meaning, count)
        return _without_number(units.format_unit(count, meaning, "long", locale=self._locale))

    @cached_property
    def day_periods(self) -> dict[str, dict[str, str]]:
        """Words for a time's half of the day ("am", "pm" or "night"): after a time, and alone."""
        halves = {"morn": "am", "afte": "pm", "even": "pm", "nigh": "night"}
        return {
            context: {
                word.lower(): halves[period[:4]]
                for period, word in self._locale.day_periods[context]["wide"].items()
                if period[:4] in halves
            }
            for context in ("format", "stand-alone")
        }

    def _spelt(self, number: int) -> set[str]:
        """Its cardinals and ordinals in words, in lower case."""
        from unicode_rbnf import FormatPurpose

        words = set[str]()
        for purpose in (FormatPurpose.CARDINAL, FormatPurpose.ORDINAL):
            with suppress(Exception):  # it lacks the language or the rule, and has no base class
                result = _speller(self.language).format_number(number, purpose)
                words |= {word.lower() for word in result.text_by_ruleset.values()}
        return words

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
def conventions(language: str | None) -> Conventions | None:
    """None for a language that is not known, to us or to CLDR."""
    with suppress(ValueError, babel.UnknownLocaleError):
        return Conventions(language) if language else None
    return None


@cache
def _speller(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)


def _without_number(text: str) -> str:
    return " ".join(re.sub(r"^\d+|\d+$", "", text).split())
