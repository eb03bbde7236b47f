"""Cuts a text into sentences, and the things between them that are copied as they are."""

import re
from collections.abc import Iterator

import regex

from glat_fast.text import sentences, spans
from glat_fast.text.alphabet import Alphabet
from glat_fast.text.options import TextOptions
from glat_fast.text.placeholders import MOST_IN_A_SENTENCE
from glat_fast.text.sentence import Guarded, Sentence
from glat_fast.text.spans import Kind, Span

Part = str | Sentence

_LETTER = regex.compile(r"\p{L}")
_HARD_SPACE = re.compile("[\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
# Bullets, numbers, boxes to tick, and Markdown's headings and quotations.
_LIST_MARKS = re.compile(
    r"\s*+(?:(?:[-*+•◦‣▪·–—]|#{1,6}|>+|\d{1,3}(?:\.\d{1,3})*[.)]|\(?[a-z\d]\)|\[[ xX]\])\s++)*+"
)


class Cutter:
    def __init__(self, handling: TextOptions, language: str, alphabet: Alphabet) -> None:
        self._handling, self._language, self._alphabet = handling, language, alphabet
        self._keep = [re.compile(pattern) for pattern in handling.keep]

    def parts(self, text: str) -> list[Part]:
        """The strings and the sentences' own texts add up to `text`."""
        protect, parts = self._handling.protect, list[Part]()
        found = spans.find(text, self._alphabet, self._keep) if protect else []
        for block, inside, between in _cut(text, found, self._breaks(text, found)):
            start = _LIST_MARKS.match(block).end() if protect else 0  # type: ignore[union-attr]
            start = min([start, *(s.start for s in inside if s.start < start < s.end)])
            (marks, *_), (block, inside, _) = _cut(block, inside, [(start, start)])
            parts.append(marks)
            starts = sentences.starts(block, inside, self._language) if self._handling.split else ()
            for sentence, own, _ in _cut(block, inside, [(at, at) for at in starts]):
                own = _joined(sentence, own)
                crowding = [span[:2] for span in own[MOST_IN_A_SENTENCE :: MOST_IN_A_SENTENCE + 1]]
                for piece, held, copied in _cut(sentence, own, crowding):
                    parts += *self._trimmed(piece, held), copied
            parts.append(between)
        return [part for part in parts if part]

    def _breaks(self, text: str, found: list[Span]) -> list[tuple[int, int]]:
        """Block tags and the like, and tabs and line breaks outside any span."""
        breaks = [(span.start, span.end) for span in found if span.kind is Kind.BREAK]
        if _HARD_SPACE.search(text):
            starts, ends = [0, *(s.end for s in found)], [*(s.start for s in found), len(text)]
            for run in zip(starts, ends, strict=True):
                spaces = _HARD_SPACE.finditer(text, *run)
                breaks += [m.span() for m in spaces if self._handling.split or "\n" in m[0]]
        return sorted(breaks)

    def _trimmed(self, text: str, held: list[Span]) -> list[Part]:
        """The model sees neither the space and marks at either end, nor a text without a word."""
        start, end = len(text) - len(text.lstrip()), len(text.rstrip())
        if held and held[0].kind is Kind.MARK and held[0].start <= start:
            start, held = len(text) - len(text[held[0].end :].lstrip()), held[1:]
        if held and held[-1].kind is Kind.MARK and held[-1].end >= end:
            end, held = len(text[: held[-1].start].rstrip()), held[:-1]
        if held:  # a span of --keep may begin or end with space
            start, end = min(start, held[0].start), max(end, held[-1].end)
        if start >= end:
            return [text]
        if not self._handling.protect:
            return [text[:start], Sentence(text[start:end]), text[end:]]
        runs = zip([start, *(s.end for s in held)], [*(s.start for s in held), end], strict=True)
        if not any(_LETTER.search(text, *run) for run in runs):
            return [text]
        held = [Span(span.start - start, span.end - start, span.kind) for span in held]
        return [text[:start], Guarded(text[start:end], held, self._alphabet), text[end:]]


def _cut(
    text: str, found: list[Span], cuts: list[tuple[int, int]]
) -> Iterator[tuple[str, list[Span], str]]:
    """Each stretch up to a cut, its spans counted from its start, and the text of that cut."""
    start, index = 0, 0
    for end, following in [*cuts, (len(text), len(text))]:
        inside = []
        while index < len(found) and (span := found[index]).start < following:
            if span.start < end:
                inside.append(Span(span.start - start, span.end - start, span.kind))
            index += 1
        yield text[start:end], inside, text[end:following]
        start = following


def _joined(text: str, found: list[Span]) -> list[Span]:
    """Spans with only space between them share a placeholder, which keeps its order if one must."""
    joined: list[Span] = []
    for span in found:
        if joined and not text[joined[-1].end : span.start].strip():
            last = joined.pop()
            span = Span(last.start, span.end, span.kind if span.kind is last.kind else Kind.FIELD)
        joined.append(span)
    return joined
