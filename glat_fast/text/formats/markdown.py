"""Markdown. markdown-it-py finds each paragraph, heading and cell; the rest stays as it came."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from glat_fast.text import html_spans, markdown_spans
from glat_fast.text.formats import html
from glat_fast.text.formats.document import UNFIT, Prose, in_order
from glat_fast.text.formats.record import Answer, Record
from glat_fast.text.options import TextOptions
from glat_fast.text.reading import Reader

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_HARD_BREAK = re.compile(r"(?:  |\\)\Z")
_BLOCK_MARK = re.compile(r"^(\s*\d+(?=[.)])|\s*(?=[-+*#>=]))", re.MULTILINE)
_ALERT = re.compile(r"\[![A-Za-z]+\]|:::|!!! ")  # a line that opens a box


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(front_matter_plugin)
    parser.use(footnote_plugin, inline=False, move_to_end=False).use(dollarmath_plugin)
    return parser.disable("math_inline")


def records(reader: Reader, options: TextOptions, n_best: int | None) -> Iterator[Record | None]:
    text = reader.whole()
    return in_order(text, _prose(text), "\ufeff" * reader.had_byte_order_mark)


def _prose(text: str) -> Iterator[Prose]:
    starts = [line.start() for line in _LINE.finditer(text)] + [len(text)]
    env: dict[str, Any] = {}
    tokens, at = _parser().parse(text, env), 0
    for before, token in itertools.pairwise([None, *tokens]):
        if token is None or token.map is None:
            continue
        first, last = (starts[line] for line in token.map)
        if token.type == "html_block":
            yield from (x.moved(first) for x in html.prose(text[first:last], in_markdown=True))
        elif token.type == "inline" and before is not None:
            in_cell = before.type in ("th_open", "td_open")
            lines = (token.content.replace("|", "\\|") if in_cell else token.content).split("\n")
            places = []
            for number, line in enumerate(lines, token.map[0]):
                ends = max(at, starts[number]), starts[number + 1]
                # A cell follows the last; any other line follows its marks, which it may resemble.
                found = (text.find if in_cell else text.rfind)(line.strip(), *ends)
                if found >= 0 and line.strip() and not _ALERT.match(line.strip()):
                    places.append((found, at := found + len(line.strip())))
                    continue
                yield from _paragraph(text, places, env, in_cell)
                places = []
            yield from _paragraph(text, places, env, in_cell)


def _paragraph(
    text: str, places: list[tuple[int, int]], env: dict[str, Any], in_cell: bool
) -> Iterator[Prose]:
    """Its lines are joined, but at a hard break."""
    if not places:
        return
    source, joints = text[slice(*places[0])], []
    for (_, end), (start, stop) in itertools.pairwise(places):
        hard = _HARD_BREAK.search(source[-1] + re.split("[\r\n]", text[end:start])[0])
        if hard:
            joints.append("\\" * (hard[0] == "\\") + text[end:start])
        source = (source.removesuffix("\\") + "\n" if hard else source + " ") + text[start:stop]
    source = _with_full_references(source, env.get("references", {}))
    yield Prose(
        places[0][0], places[-1][1], source, partial(_written, source, joints, env, in_cell)
    )


def _with_full_references(source: str, references: dict[str, Any]) -> str:
    """The text of [rules] is also its label, and only as [rules][rules] can it be translated."""
    for link in reversed(markdown_spans.parsed(source, references) if references else []):
        if link.rule == "link" and source[link.label_end : link.end] in ("]", "][]"):
            label = source[link.start : link.label_end + 1]
            source = source[: link.label_end + 1] + label + source[link.end :]
    return source


def _written(
    source: str, joints: list[str], env: dict[str, Any], in_cell: bool, answer: Answer
) -> str | None:
    """None if no escape lets it parse as its source does."""
    text = re.sub(r"(?<!\\)\|", r"\\|", answer.text) if in_cell else answer.text
    wanted = _structure(source, env, in_cell)
    for option in (text, _BLOCK_MARK.sub(r"\1\\", text)):
        if option.count("\n") == len(joints) and _structure(option, env, in_cell) == wanted:
            lines = zip(option.split("\n"), [*joints, ""], strict=True)
            return "".join(itertools.chain(*lines))
    answer.notes.append(UNFIT)
    return None


def _structure(text: str, env: dict[str, Any], in_cell: bool) -> Counter[Any]:
    """All of it but the words, and their order."""
    parse = _parser().parseInline if in_cell else _parser().parse
    blocks = parse(text, {"references": env.get("references", {})})
    tokens = [*blocks, *(child for block in blocks for child in block.children or ())]
    found = Counter[Any](
        (x.type, x.attrGet("href"), x.content if x.type == "code_inline" else "")
        for x in tokens
        if x.type != "text"
    )
    return found + Counter(text[x.start : x.end] for x in html_spans.find(text) if x.pair >= 0)
