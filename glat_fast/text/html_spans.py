"""Tags, comments, entities and what must not be translated, as the standard parser finds them."""

import html
import itertools
import re
from collections import defaultdict
from contextlib import suppress
from html.parser import HTMLParser

from glat_fast.text.span import Kind, Span, merged

_BLOCKS = (
    "address article aside blockquote body br button caption dd details dialog div dl dt fieldset "
    "figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html label legend li link main "
    "menu meta nav noscript ol optgroup option p pre script section select style summary table "
    "tbody td template textarea tfoot th thead title tr ul"
)
BLOCKS = frozenset(_BLOCKS.split())
_CODE = ("code", "kbd", "samp", "var", "tt", "pre", "script", "style", "textarea", "svg", "math")
_VOID = (
    "area",
    "base",
    "br",
    "col",
    "embed",
    "hr",
    "img",
    "input",
    "link",
    "meta",
    "source",
    "wbr",
)
# React's <0> and </0> are given letters for names, which no element has.
_NUMBERED, _LETTERS = re.compile(r"</?\d+/?>"), str.maketrans("0123456789", "cdefghjkmn")


def find(text: str) -> list[Span]:
    """In order, and apart."""
    parser, (tags, last, rest) = _Parser(text), text.rpartition(">")
    text = tags + last + rest.replace("<", " ")  # it would read to the end from each of those
    with suppress(AssertionError):  # its way to refuse a marked section, such as <![x
        parser.feed(_NUMBERED.sub(lambda tag: tag[0].translate(_LETTERS), text))
        parser.close()
    return parser.spans()


class _Parser(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__(convert_charrefs=False)
        self._text, self._spans = text, list[Span]()
        self._lines = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
        # By name, each open element: the index of its tag's span, and whether it is kept whole.
        self._open: dict[str, list[tuple[int, bool]]] = defaultdict(list)

    def spans(self) -> list[Span]:
        """An element that is kept and never closed ends with its block."""
        spans = self._spans
        for index, kept in itertools.chain(*self._open.values()):
            if kept:
                later = (s.start for s in spans[index + 1 :] if s.kind is Kind.BREAK)
                is_block = spans[index].kind is Kind.BREAK
                end = next(later, len(self._text) if is_block else spans[index].end)
                spans[index] = spans[index]._replace(end=end)
        return merged(spans)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_startendtag(tag, attrs)
        values = {name: (value or "").lower().split() for name, value in attrs}
        kept = values.get("translate") == ["no"] or "notranslate" in values.get("class", ())
        if tag not in _VOID:
            self._open[tag].append((len(self._spans) - 1, kept or tag in _CODE))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        start, kind = self._position(), Kind.BREAK if tag in BLOCKS else Kind.MARK
        self._spans.append(Span(start, start + len(self.get_starttag_text() or ""), kind))

    def handle_endtag(self, tag: str) -> None:
        span = self._up_to(">", Kind.BREAK if tag in BLOCKS else Kind.MARK)
        if self._open[tag]:
            index, kept = self._open[tag].pop()
            first = self._spans[index]
            if kept:
                span = Span(first.start, span.end, Kind.BREAK if tag in BLOCKS else Kind.WORD)
            elif tag not in BLOCKS:
                self._spans[index] = first._replace(kind=Kind.OPEN, pair=first.start)
                span = span._replace(kind=Kind.CLOSE, pair=first.start)
        self._spans.append(span)

    def handle_entityref(self, name: str) -> None:
        span = self._up_to(";", Kind.CHARACTER)
        written = self._text[span.start : span.end]
        if written in (f"&{name};", f"&#{name};"):
            character = html.unescape(written)
            known = len(character) == 1
            self._spans.append(
                span._replace(character=character) if known else Span(*span[:2], Kind.MARK)
            )

    handle_charref = handle_entityref

    def handle_comment(self, data: str) -> None:
        is_comment = self._text.startswith("<!--", self._position())
        self._spans.append(self._up_to("-->" if is_comment else ">", Kind.BREAK))

    def handle_decl(self, decl: str) -> None:
        self._spans.append(self._up_to(">", Kind.BREAK))

    def handle_pi(self, data: str) -> None:
        is_php = self._text.startswith(("<?php", "<?="), self._position())
        self._spans.append(self._up_to("?>" if is_php else ">", Kind.BREAK))

    def unknown_decl(self, data: str) -> None:
        self._spans.append(self._up_to("]]>" if data.startswith("CDATA") else ">", Kind.BREAK))

    def _position(self) -> int:
        line, offset = self.getpos()
        return self._lines[line - 1] + offset

    def _up_to(self, ending: str, kind: Kind) -> Span:
        start = self._position()
        last = len(self._text) if kind is not Kind.CHARACTER else start + 40
        end = self._text.find(ending, start, last)
        return Span(start, len(self._text) if end < 0 else end + len(ending), kind)
