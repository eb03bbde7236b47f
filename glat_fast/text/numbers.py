"""Sees that a translation has each number of its source, and mends it if not."""

import re
from collections import Counter
from difflib import SequenceMatcher

from glat_fast.text.edits import Edit, Place

_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")
_SPACED = re.compile(
    r"(?<![\w.,])\d{1,3}(?:[ \xa0\u202f]\d{3}(?!\d))+(?:[.,]\d+)?|" + _NUMBER.pattern
)
_THOUSANDS = re.compile(r"[., \xa0\u202f](?=\d{3}(?!\d))")
_STUTTER = re.compile(r"\d[.,]{2,3}\Z")  # as before the last digit of 24.9.,9
_FALSE_START = re.compile(r"(\d{1,3})[ \xa0\u202f](?=\1[.,]\d{3}(?!\d))")  # as in 120 120.000
_MOST_COMPARED = 16  # missing numbers; comparing each with each takes their square

Number = re.Match[str]


def value(number: str) -> str:
    """The same however a language writes the separators. 3.5 is 3,5 and is not 35."""
    return re.sub("[,:]", ".", _THOUSANDS.sub("", number))


def repairs(source: str, output: str, place: Place) -> list[Edit]:
    """A garbled number is put right where it stands, and a lost one is put where `place` says.

    A number that the source has in words is left alone.
    """
    wanted = list(_SPACED.finditer(source))
    if not wanted:
        return []
    values, written = Counter(value(number[0]) for number in wanted), list[Number]()
    as_written = {number[0] for number in wanted}
    for number in _SPACED.finditer(output):
        cut_year = len(number[0]) == 5 and value(number[0]) in as_written  # "1 977"
        whole = value(number[0]) in values and not cut_year
        written += [number] if whole else _NUMBER.finditer(output, *number.span())
    missing, spare = _unmatched(wanted, written), _unmatched(written, wanted)
    edits, beside = [], set[int]()
    for number in missing:
        at = place(number.start())
        if not spare or len(missing) > _MOST_COMPARED:
            edits.append(Edit(at, at, number[0]))
            continue
        garbled = max(spare, key=lambda other: (_likeness(number, other), -abs(other.start() - at)))
        spare.remove(garbled)
        start, end = garbled.span()
        touching = output[start - 1 : start].isalpha(), output[end : end + 1].isalpha()
        edits.append(Edit(start, end, number[0], *touching))
        beside |= {start - 1, end + 1}
    for number in spare:  # a double, or the rest of a garbled number
        if stutter := _STUTTER.search(output, max(0, number.start() - 4), number.start()):
            edits.append(Edit(stutter.start() + 1, number.end(), ""))
        elif false_start := _FALSE_START.match(output, number.start()):
            edits.append(Edit(*false_start.span(), ""))
        elif value(number[0]) in values or not beside.isdisjoint(number.span()):
            edits.append(Edit(*number.span(), ""))
    return edits


def _unmatched(numbers: list[Number], others: list[Number]) -> list[Number]:
    left, unmatched = Counter(value(other[0]) for other in others), []
    for number in numbers:
        left[key := value(number[0])] -= 1
        if left[key] < 0:
            unmatched.append(number)
    return unmatched


def _likeness(a: Number, b: Number) -> float:
    return SequenceMatcher(None, a[0][:32], b[0][:32]).ratio()
