"""Sees that a number keeps its unit or currency."""

from functools import cache

from glat_fast.text import quantities
from glat_fast.text.conventions import CURRENCIES, Conventions, Meanings
from glat_fast.text.edits import Edit
from glat_fast.text.quantities import Quantity, Unit

_SHORTEST_STEM = 4


def _dimensions(meanings: Meanings) -> set[str]:
    return {"currency" if x in CURRENCIES else x.partition("-")[0] for x in meanings}


@cache
def _kinds(meanings: Meanings) -> set[str]:
    """Beside a number, a model mistakes a unit for any other of its kind."""
    apart = ("currency", "duration", "concentr")
    return {kind if kind in apart else "measure" for kind in _dimensions(meanings)}


def _confused(unit: Unit, other: Unit) -> bool:
    return unit.meanings.isdisjoint(other.meanings) and bool(
        _kinds(unit.meanings) & _kinds(other.meanings)
    )


@cache
def _spellings(meanings: Meanings, language: Conventions) -> tuple[set[str], list[str]]:
    """The stems of a unit's names, and its symbols."""
    names = (name for name, its in language.names.items() if its & meanings)
    symbols = [text for text, its in language.symbols.items() if its & meanings]
    return {name[: max(_SHORTEST_STEM, len(name) - 2)] for name in names}, symbols


class Units:
    """Of one sentence."""

    def __init__(self, source: str, output: str, language: Conventions | None) -> None:
        self._source, self._output, self._language = source, output, language

    def lost(self, wanted: Quantity, written: Quantity | None) -> str:
        """The unit to put after the number, if the output has it nowhere.

        A duration is often part of a word, as in zweijährig.
        """
        unit, language = wanted.unit, self._language
        if unit is None or not wanted.scale_is_sure or "duration" in _kinds(unit.meanings):
            return ""
        if written and written.unit and _kinds(written.unit.meanings) & _kinds(unit.meanings):
            return ""
        if language is None or self._mentions(unit, language):
            return ""
        return " " + self._text(unit, wanted.value == wanted.scale == 1)

    def wrong(self, wanted: Quantity, written: Quantity) -> list[Edit]:
        if not (wanted.unit and written.unit and _confused(wanted.unit, written.unit)):
            return []
        if not (wanted.scale_is_sure and written.scale_is_sure):
            return []
        text = self._text(wanted.unit, wanted.value == wanted.scale == 1)
        return [self._replacing(written.unit, text)]

    def wrong_in_words(self, source: Conventions, taken: list[Edit]) -> list[Edit]:
        """Where no digits tie the two, as in "nine feet": for one that the source does not name."""
        if (language := self._language) is None:
            return []
        named, edits = quantities.named_units(self._source, source, False), list[Edit]()
        for unit in named:
            if "duration" in _kinds(unit.meanings) or self._mentions(unit, language):
                continue
            for other in quantities.named_units(self._output, language, True):
                free = all(e.end <= other.start or other.end <= e.start for e in taken + edits)
                own = any(other.meanings & each.meanings for each in named)
                if free and not own and _dimensions(unit.meanings) & _dimensions(other.meanings):
                    edits.append(self._replacing(other, self._text(unit, False)))
                    break
        return edits

    def _mentions(self, unit: Unit, language: Conventions) -> bool:
        output, lower = self._output, self._output.lower()
        stems, symbols = _spellings(unit.meanings, language)
        return any(stem in lower for stem in stems) or any(
            f" {text} " in f" {output} " if text.isalpha() else text in output for text in symbols
        )

    def _text(self, unit: Unit, singular: bool) -> str:
        """A symbol stays, and a name is translated."""
        if unit.is_symbol or self._language is None:
            return self._source[unit.start : unit.end]
        return self._language.name(unit.meanings, singular)

    def _replacing(self, unit: Unit, text: str) -> Edit:
        edit = Edit.exactly(self._output, unit.start, unit.end, text)
        if not text[0].isalpha():
            return edit
        left, right = self._output[unit.start - 1 : unit.start], self._output[unit.end :][:1]
        return edit._replace(
            touches_left=edit.touches_left and not left.isdigit(),
            touches_right=edit.touches_right and not right.isdigit(),
        )
