"""Finds the text in a record: a column of tab-separated values, or a string of JSON Lines."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from glat_fast.errors import UserError
from glat_fast.text.options import TextOptions

_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # numbers are only stepped over


class Record(NamedTuple):
    """All but the text is kept byte for byte."""

    before: str
    text: str
    after: str
    escape: Callable[[str], str] = str

    def with_text(self, text: str) -> str:
        return self.before + self.escape(text) + self.after


def parser(handling: TextOptions) -> Callable[[str], Record] | None:
    """None for plain lines. It raises a UserError for a bad record, and lets a blank line pass."""
    if handling.column is not None:
        return partial(_cell, handling.column)
    return None if handling.field is None else partial(_string, handling.field)


def _cell(column: int, line: str) -> Record:
    cells = line.split("\t", column)
    if len(cells) < column:
        if not line.strip():
            return Record("", "", "")
        raise UserError(f"it has {len(cells)} tab-separated columns, too few for --column {column}")
    start, cell = sum(map(len, cells[: column - 1])) + column - 1, cells[column - 1]
    before, after = line[:start], line[start + len(cell) :]
    if text := unquoted(cell):
        return Record(before + '"', text, '"' + after, _doubled_quotes)
    return Record(before, cell, after) if cell.strip() else Record(line, "", "")


def unquoted(cell: str) -> str | None:
    """The text of a cell that is in a spreadsheet's quotes."""
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted and quoted[1].replace('""', '"')


def _doubled_quotes(text: str) -> str:
    return text.replace('"', '""')


def _string(field: str, line: str) -> Record:
    if not line.strip():
        return Record("", "", "")
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at column {error.colno}"
        raise UserError(f"it is not JSON on one line: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"it cannot be read as JSON: {error}") from None
    if not isinstance(record, dict):
        raise UserError("it is not a JSON object")
    if field not in record:
        raise UserError(f"it has no field {field!r}, only {', '.join([*record][:8]) or 'braces'}")
    if not isinstance(text := record[field], str):
        raise UserError(f"its field {field!r} is {json.dumps(text)[:40]}, not a string")
    if not text.strip():
        return Record(line, "", "")
    if re.search("[\ud800-\udfff]", text):
        raise UserError(f"its field {field!r} holds half of a surrogate pair")
    *_, (start, end) = (place for key, place in _members(line) if key == field)
    return Record(line[:start], text, line[end:], as_json)


def _members(line: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each key of an object that is known to be sound, and where its value lies."""

    def next_token(at: int) -> int:
        return _JSON_SPACE.match(line, at).end()  # type: ignore[union-attr]

    at = next_token(0)
    while line[at] != "}":
        key, at = _DECODER.raw_decode(line, next_token(at + 1))
        start = next_token(next_token(at) + 1)
        _, end = _DECODER.raw_decode(line, start)
        yield key, (start, end)
        at = next_token(end)


def as_json(value: object) -> str:
    """Some readers end a line at characters that JSON leaves bare."""
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAKS)
