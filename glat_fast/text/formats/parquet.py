"""Parquet, through pyarrow. A file of it cannot be continued, so a job first writes only its
translations, as JSON Lines, and joins them to the table at its end.
"""

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from glat_fast.errors import UserError
from glat_fast.text.formats.record import Added, Answer, Record, as_json, listed, unnamed
from glat_fast.text.options import TextOptions
from glat_fast.text.reading import Reader

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise UserError("Parquet needs pyarrow: pip install 'glat-fast[parquet]'") from None

BATCH_ROWS, BUFFER_BYTES = 8192, 1 << 20
_TYPES = {"score": pa.float64(), "flags": pa.string()}
_TYPES["hypotheses"] = pa.list_(pa.struct([("text", pa.string()), ("score", pa.float64())]))

Route = list[str]  # a column, and the fields of any structs in it


def records(reader: Reader, options: TextOptions, n_best: int | None) -> Iterator[Record | None]:
    added, number = Added(options.suffix, n_best), 0
    with _opened(reader) as file:
        routes = _routes(file.schema_arrow, options, added)
        names = [*dict.fromkeys(route[0] for route in routes)]
        for batch in file.iter_batches(BATCH_ROWS, columns=names, use_threads=False):
            columns = [_column(batch, route).to_pylist() for route in routes]
            for cells in zip(*columns, strict=True):
                texts, number = [cell for cell in cells if cell and cell.strip()], number + 1
                yield Record(as_json(cells), number, texts, partial(_written, cells, added))


def _written(cells: tuple[str | None, ...], added: Added, answers: list[Answer]) -> str:
    """For each cell: what takes its place, and then what follows it."""
    rest, row = iter(answers), []
    for cell in cells:
        answer = next(rest) if cell and cell.strip() else None
        row.append(
            [answer.text if answer and not added.suffix else None, *added.values(answer, cell)]
        )
    return as_json(row) + "\n"


def join(
    reader: Reader, options: TextOptions, n_best: int | None, translations: Path, out: IO[bytes]
) -> None:
    added = Added(options.suffix, n_best)
    with _opened(reader) as file, translations.open("rb") as lines:
        schema, routes = file.schema_arrow, _routes(file.schema_arrow, options, added)

        def joined(batch: Any) -> Any:
            rows = [*map(json.loads, itertools.islice(lines, len(batch)))]
            fields, arrays = [*batch.schema], batch.columns
            for index, route in enumerate(routes):
                cells = [row[index] for row in rows]
                fields, arrays = _replaced(fields, arrays, route, cells, added)
            return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields, schema.metadata))

        empty = joined(pa.RecordBatch.from_pylist([], schema))
        codec = (
            file.metadata.row_group(0).column(0).compression if file.num_row_groups else "SNAPPY"
        )
        with pq.ParquetWriter(
            out, empty.schema, compression=codec.replace("UNCOMPRESSED", "NONE")
        ) as writer:
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                writer.write_batch(joined(batch))


def _replaced(
    fields: list[Any], arrays: list[Any], route: Route, cells: list[list[Any]], added: Added
) -> tuple[list[Any], list[Any]]:
    at = [field.name for field in fields].index(route[0])
    field, array = fields[at], arrays[at]
    if route[1:]:
        inner, parts = _replaced([*field.type], array.flatten(), route[1:], cells, added)
        new = [pa.StructArray.from_arrays(parts, fields=inner, mask=array.is_null())]
        named = [field.with_type(new[0].type)]
    else:
        types = [_TYPES.get(kind, _plain(field.type)) for kind in added.kinds()]
        named = [field, *map(pa.field, added.names(field.name, ()), types)]
        new = [array, *(pa.array([x[n] for x in cells], kind) for n, kind in enumerate(types, 1))]
        if not added.suffix:
            texts = [
                old if x[0] is None else x[0]
                for x, old in zip(cells, array.to_pylist(), strict=True)
            ]
            new[0] = pa.array(texts, _plain(field.type)).cast(field.type)
    return [*fields[:at], *named, *fields[at + 1 :]], [*arrays[:at], *new, *arrays[at + 1 :]]


def _plain(kind: Any) -> Any:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _column(batch: Any, route: Route) -> Any:
    array = batch.column(route[0])
    for name in route[1:]:
        array = array.flatten()[array.type.get_field_index(name)]
    return array


def _routes(schema: Any, options: TextOptions, added: Added) -> list[Route]:
    known = {".".join(route): (route, kind, beside) for route, kind, beside in _leaves(schema)}
    if not options.columns:
        raise unnamed("--column", known)
    routes = []
    for column in options.columns:
        numbered = isinstance(column, int) and column <= len(schema) and str(column) not in known
        name = schema.names[int(column) - 1] if numbered else str(column)
        if name not in known:
            raise UserError(f"it has no column {name!r}, only {listed(known)}")
        route, kind, beside = known[name]
        if str(_plain(kind)) not in ("string", "large_string", "string_view", "null"):
            raise UserError(f"its column {name!r} holds {kind}, not strings")
        added.names(route[-1], beside)
        routes += [route] * (route not in routes)
    return routes


def _leaves(fields: Any) -> Iterator[tuple[Route, Any, list[str]]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from (([field.name, *route], *rest) for route, *rest in _leaves(field.type))  # type: ignore[misc]
        else:
            yield [field.name], field.type, [each.name for each in fields]


@contextmanager
def _opened(reader: Reader) -> Iterator[Any]:
    if not reader.is_file():
        raise reader.error(None, "Parquet must come from a file, not a pipe")
    try:
        yield pq.ParquetFile(reader.file, buffer_size=BUFFER_BYTES, pre_buffer=False)
    except (pa.ArrowException, UserError, UnicodeError) as error:
        raise reader.error(None, str(error).partition("\n")[0]) from None
