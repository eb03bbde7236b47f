"""Sees that a translation has the value of each number of its source, and mends it if not."""

import itertools
import re
from collections.abc import Callable
from difflib import SequenceMatcher

from glat_fast import _text
from glat_fast.text import quantities, times
from glat_fast.text.conventions import Conventions
from glat_fast.text.edits import Edit, Place
from glat_fast.text.quantities import Quantity, value_of
from glat_fast.text.units import Units

_STUTTER = re.compile(r"\d[.,]{2,3}\Z")  # as before the last digit of 24.9.,9
_FALSE_START = re.compile(r"(\d{1,3})[ \xa0\u202f](?=\1[.,]\d{3}(?!\d))")  # as in 120 120.000
# Before a number that is a name, as in Python 3.11.
_LABEL = re.compile(r"(?:\w \w*[A-Z]\w* |\b(?i:version|section|chapter|figure) |[A-Za-z])\Z")
_YEAR_BEFORE = re.compile(r"(\d\d)\d\d[-–/]\Z")  # as in 2013-14
_MINUS = re.compile(r"(?i)(?:\bminus|\bmoins|[-−–]) ?[$£€]?\Z")
_MOST_SPELT = 1000

_Pair = tuple[Quantity, Quantity]


def repairs(
    source: str, output: str, place: Place, theirs: Conventions | None, ours: Conventions | None
) -> list[Edit]:
    """A wrong number is put right where it stands, and a lost one is put where `place` says.

    `theirs` are the source language's conventions, and `ours` the target's.
    """
    if theirs and ours and _text.numbers_agree(theirs.reader, ours.reader, source, output):
        return []
    if quantities.DIGITS.search(source):
        return _Repair(source, output, theirs, ours).edits(place)
    return Units(source, output, ours).wrong_in_words(theirs, []) if theirs else []


class _Repair:
    def __init__(
        self, source: str, output: str, theirs: Conventions | None, ours: Conventions | None
    ) -> None:
        self._source, self._output, self._theirs, self._ours = source, output, theirs, ours
        self._wanted = quantities.read(source, theirs)
        english = theirs is not None and theirs.language == "en"
        self._times = times.marked(source, self._wanted) if english else {}
        self._units = Units(source, output, ours)
        self._written = [
            part for number in quantities.read(output, ours, True) for part in self._parts(number)
        ]

    def edits(self, place: Place) -> list[Edit]:
        missing, spare, edits = self._wanted.copy(), self._written.copy(), list[Edit]()
        beside = set[int]()

        def pair(fits: Callable[[Quantity, Quantity], bool]) -> None:
            for wanted in missing.copy():
                if written := next((other for other in spare if fits(wanted, other)), None):
                    missing.remove(wanted)
                    spare.remove(written)
                    edits.extend(self._mended(wanted, written))

        pair(lambda a, b: self._same(a, b) and (a.sign == "-") == (b.sign == "-"))
        pair(lambda a, b: _digits(a) == _digits(b) and (a.sign == "-") == (b.sign == "-"))
        pair(self._same)
        pair(lambda a, b: _digits(a) == _digits(b))
        for wanted in missing.copy():
            if (in_words := self._in_words(wanted, edits)) is not None:
                missing.remove(wanted)
                edits += in_words
        while missing and spare:
            pairs = _best([*itertools.product(missing, spare)], _likeness)
            (wanted, garbled), *_ = _best(pairs, lambda a, b: -abs(b.start - place(a.start)))
            missing.remove(wanted)
            spare.remove(garbled)
            edits += self._mended(wanted, garbled)
            beside |= {garbled.start - 1, garbled.end + 1}
        for wanted in missing:
            at, text = place(wanted.start), str(self._times.get(wanted) or self._whole(wanted))
            edits.append(Edit(at, at, wanted.sign + text + self._units.lost(wanted, None)))
        edits += filter(None, (self._removal(number, beside) for number in spare))
        if self._theirs is not None:
            edits += self._units.wrong_in_words(self._theirs, edits)
        return edits

    def _parts(self, number: Quantity) -> list[Quantity]:
        """12 000 may be two numbers, and 1 977 a year that was cut."""
        parts = [*quantities.DIGITS.finditer(self._output, number.start, number.end)]
        cut_year = len(number.text) == 5 and any(x.text == _digits(number) for x in self._wanted)
        if len(parts) == 1 or (
            not cut_year
            and any(self._same(x, number) or _digits(x) == _digits(number) for x in self._wanted)
        ):
            return [number]
        return [quantities.at(self._output, *part.span(), self._ours, True) for part in parts]

    def _same(self, wanted: Quantity, written: Quantity) -> bool:
        """Whether `written` is a right rendering, its sign and unit aside."""
        said = times.clock(written)
        if time := self._times.get(wanted):
            return said is not None and (said.hour % 12, said[1]) == (time.hour % 12, time[1])
        if ":" in wanted.text:
            own = times.clock(wanted)
            shifted = own and said and said in (own, own._replace(hour=own.hour + 12))
            return bool(shifted) or wanted.groups == written.groups
        if wanted.value is None or self._is_label(wanted):
            return wanted.text == written.text or self._is_longer_or_shorter(wanted, written)
        if self._ours is None:
            either = {value_of(written.text, ".", ","), value_of(written.text, ",", ".")}
            return wanted.value in either or wanted.value * wanted.scale in either
        if written.value is None and wanted.text == written.text:
            return wanted.unit is None and wanted.scale == written.scale == 1
        if written.value is None:
            return written.text == f"0{wanted.text}"
        if wanted.value * wanted.scale == written.value * written.scale:
            return True
        if wanted.value != written.value:
            return self._is_longer_or_shorter(wanted, written)
        if written.scale == 1:  # as in "2 bis 3 Millionen"
            return not wanted.scale_is_sure or self._output_has(wanted.scale)
        shared = wanted.scale == 1 and any(x.scale == written.scale for x in self._wanted)
        return shared or not written.scale_is_sure

    def _output_has(self, scale: int) -> bool:
        assert self._ours is not None
        lower = self._output.lower()
        return any(its == scale and word in lower for word, its in self._ours.scales.items())

    def _is_longer_or_shorter(self, wanted: Quantity, written: Quantity) -> bool:
        """The 1990s may become the 90s, and the 14 of 2013-14 may become 2014."""
        if self._source.startswith(("s", "'s", "’s"), wanted.end):
            return len(wanted.text) == 4 and written.text == wanted.text[2:]
        year = _YEAR_BEFORE.search(self._source, max(0, wanted.start - 5), wanted.start)
        return year is not None and written.text == year[1] + wanted.text

    def _is_label(self, number: Quantity) -> bool:
        if number.unit or number.scale > 1 or number.value is None or number.value % 1 == 0:
            return False
        return bool(_LABEL.search(self._source, max(0, number.start - 24), number.start))

    def _mended(self, wanted: Quantity, written: Quantity) -> list[Edit]:
        output, start, end = self._output, written.start, written.scale_end
        if time := self._times.get(wanted):
            return times.repairs(time, times.clock(written), written, output, self._ours)
        text = old = output[start:end]
        if not self._same(wanted, written):
            keeps = self._ours is None or wanted.scale == written.scale or not wanted.scale_is_sure
            text = self._local(wanted) + output[written.end : end] if keeps else self._whole(wanted)
        if wanted.sign and not (written.sign or _MINUS.search(output, max(0, start - 8), start)):
            text = wanted.sign + text
        elif written.sign not in ("", wanted.sign) and output[start - 1] in "-−–+":
            invented = wanted.sign or not _MINUS.search(self._source[: wanted.start][-8:])
            start, text = (start - 1, wanted.sign + text) if invented else (start, text)
        if not output[end : end + 1].isalpha():
            text += self._units.lost(wanted, written)
        edits = self._units.wrong(wanted, written)
        same = (start, text) == (written.start, old)
        return edits if same else [*edits, Edit.exactly(output, start, end, text)]

    def _local(self, number: Quantity) -> str:
        """With the target language's separators."""
        theirs, ours = self._theirs, self._ours
        if not (theirs and ours) or number.value is None or self._is_label(number):
            return number.text
        symbols = {theirs.decimal: ours.decimal, theirs.group: ours.group}
        return number.text.translate(str.maketrans(symbols))

    def _whole(self, number: Quantity) -> str:
        """With its scale."""
        word = self._ours and self._ours.scale_word(number.scale, number.value == 1)
        if number.scale == 1 or not (word and number.scale_is_sure):
            return self._local(number) + self._source[number.end : number.scale_end]
        return f"{self._local(number)} {word}"

    def _in_words(self, wanted: Quantity, taken: list[Edit]) -> list[Edit] | None:
        """What the number lacks if the output spells it out, and else None."""
        value, ours, output = wanted.value, self._ours, self._output
        if ours is None or value is None or value % 1 or value > _MOST_SPELT or wanted.sign:
            return None
        for word in sorted(ours.spelt(int(value)), key=lambda word: (-len(word), word)):
            # A short one may begin any word: acht, and Achtung.
            ending = r"\b" if len(word) < 4 and value != 1 else ""
            for found in re.finditer(rf"(?i)\b{re.escape(word)}{ending}", output):
                if any(edit.start < found.end() and found.start() < edit.end for edit in taken):
                    continue
                if output[found.end() :][:1].isalpha():
                    return []
                written = quantities.at(output, *found.span(), ours, True)
                if time := self._times.get(wanted):
                    return times.repairs(time, times.clock(wanted), written, output, ours)
                written.value = value
                return self._mended(wanted, written) if value > 1 or written.scale > 1 else []
        return None

    def _removal(self, number: Quantity, beside: set[int]) -> Edit | None:
        """Of a double, or the rest of a garbled number. Any other may stand for a word."""
        output, span = self._output, (number.start, number.end)
        if stutter := _STUTTER.search(output, max(0, number.start - 4), number.start):
            return Edit(stutter.start() + 1, number.end, "")
        if false_start := _FALSE_START.match(output, number.start):
            return Edit(*false_start.span(), "")
        in_word = output[number.end :][:1].isalpha() or output[: number.start][-1:].isalpha()
        double = not in_word and any(_digits(x) == _digits(number) for x in self._wanted)
        return Edit(*span, "") if double or not beside.isdisjoint(span) else None


def _best(pairs: list[_Pair], merit: Callable[[Quantity, Quantity], float]) -> list[_Pair]:
    """All that tie. A lone one is not weighed."""
    if len(pairs) == 1:
        return pairs
    best = max(merits := [*itertools.starmap(merit, pairs)])
    return [pair for pair, its in zip(pairs, merits, strict=True) if its == best]


def _digits(number: Quantity) -> str:
    return "".join(number.groups)


def _likeness(a: Quantity, b: Quantity) -> float:
    return SequenceMatcher(None, a.sign + a.text[:32], b.sign + b.text[:32]).ratio()
