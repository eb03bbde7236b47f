"""A protected span is shown to the model as a short word, and put back whatever the model does."""

import re
from typing import NamedTuple

from glat_fast.text.edits import Edit, Place
from glat_fast.text.span import Kind

MOST_IN_A_SENTENCE = 9
_LETTERS = "XZQY"  # a sentence takes the first that it does not use so itself
_HYPHEN = re.compile(r"-[^\W\d]")


class Held(NamedTuple):
    text: str
    kind: Kind
    at: int  # in the text that the model reads
    touches_left: bool
    touches_right: bool


class Placeholders:
    """X1, X2 and so on."""

    def __init__(self, source: str | None) -> None:
        """None for a sentence that needs none."""
        unused = (x for x in _LETTERS if not re.search(rf"(?i)\b{x}+\b|{x}\s?\d", source or ""))
        self.stem = None if source is None else next(unused, None)

    def name(self, index: int) -> str:
        """Without a free letter the model is shown nothing, and each span is put in as if lost."""
        return f"{self.stem}{index + 1}" if self.stem else ""

    def traces(self, text: str) -> list[re.Match[str]]:
        """Whole placeholders, and what is left of garbled ones."""
        if self.stem is None:
            return []
        whole = rf"(?i:{self.stem})+(?:\d+| \d\b(?![.,:]\d))"
        return list(re.finditer(rf"{whole}|\b{self.stem}+\b(?!-)", text))

    def restorations(self, held: list[Held], output: str, place: Place) -> list[Edit]:
        """One edit for each span, and one to remove each trace that is left over."""
        spare = self.traces(output)
        expected = [_outside(spare, place(span.at)) for span in held]
        slots: dict[int, tuple[int, int]] = {}
        for exact in (True, False):
            for index, at in enumerate(expected):
                name = self.name(index)
                fits = [t for t in spare if not exact or t[0].replace(" ", "").upper() == name]
                if fits and index not in slots:
                    spare.remove(trace := min(fits, key=lambda t: abs(t.start() - at)))
                    slots[index] = trace.span()
        places = [slots.get(index, (at, at)) for index, at in enumerate(expected)]
        ordered = [index for index, span in enumerate(held) if span.kind is not Kind.WORD]
        for index, slot in zip(ordered, sorted(places[index] for index in ordered), strict=True):
            places[index] = slot
        edits = [
            Edit(
                *_unhyphenated(span, slot, output), span.text, span.touches_left, span.touches_right
            )
            for span, slot in zip(held, places, strict=True)
        ]
        return edits + [Edit(*trace.span(), "") for trace in spare]


def _outside(traces: list[re.Match[str]], at: int) -> int:
    return next((trace.end() for trace in traces if trace.start() < at < trace.end()), at)


def _unhyphenated(span: Held, slot: tuple[int, int], output: str) -> tuple[int, int]:
    """A model joins a placeholder to the next noun, as it would a name. A mark takes no hyphen."""
    start, end = slot
    joined = span.kind is Kind.MARK and start < end and _HYPHEN.match(output, end)
    return start, end + bool(joined)
