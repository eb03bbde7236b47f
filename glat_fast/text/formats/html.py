"""HTML. The text between block tags is prose, with its inline tags; the rest stays as it came."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial

from glat_fast.text import html_spans
from glat_fast.text.formats.document import UNFIT, Prose, in_order
from glat_fast.text.formats.record import Answer, Record
from glat_fast.text.options import TextOptions
from glat_fast.text.reading import Reader
from glat_fast.text.span import Kind, Span, between

_SPACE = re.compile(r"[ \t\r\n\f]+")
_OTHER_CHARSET = re.compile(r"""<meta[^>]*charset\s*=\s*["']?+(?!utf-?8)""", re.IGNORECASE)
_BARE = re.compile(r"&(?!#?\w+;)")


def records(reader: Reader, options: TextOptions, n_best: int | None) -> Iterator[Record | None]:
    text, mark = reader.whole(), reader.byte_order_mark()
    return in_order(
        text, prose(text, in_ascii=not mark and bool(_OTHER_CHARSET.search(text))), mark
    )


def prose(text: str, in_ascii: bool = False, in_markdown: bool = False) -> Iterator[Prose]:
    """Inside Markdown a line break may be followed by a quotation's mark, and so must stay."""
    inside, start = list[Span](), 0
    for span in [*html_spans.find(text), Span(len(text), len(text), Kind.BREAK)]:
        if span.kind is not Kind.BREAK:
            inside.append(span)
            continue
        runs = between(inside, start, span.start)
        if any(character.isalpha() for a, b in runs for character in text[a:b]):
            block = text[start : span.start]
            first, last = span.start - len(block.lstrip()), start + len(block.rstrip())
            if not (in_markdown and re.search(r"\n\s*>", block)):
                spans = (text[x.start : x.end] for x in inside)
                source = "".join(
                    _SPACE.sub(" ", text[a:b]) + next(spans, "") for a, b in runs
                ).strip()
                yield Prose(first, last, source, partial(_written, source, in_ascii))
        inside, start = [], span.end


def _written(source: str, in_ascii: bool, answer: Answer) -> str | None:
    text = answer.text if _BARE.search(source) else _BARE.sub("&amp;", answer.text)
    if _tags(text) != _tags(source):
        answer.notes.append(UNFIT)
        return None
    return text.encode("ascii", "xmlcharrefreplace").decode() if in_ascii else text


def _tags(text: str) -> Counter[tuple[str, Kind]]:
    spans = (x for x in html_spans.find(text) if x.kind is not Kind.CHARACTER)
    return Counter((text[span.start : span.end], span.kind) for span in spans)
