"""JSON and JSON Lines."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import polars as pl

from afield.errors import AfieldError, listing
from afield.io import names
from afield.io.formats.table import Style, Table, batched
from afield.io.formats.text_file import TextFile
from afield.io.limits import MAX_NESTING, check_columns

Record = dict[str, Any]

_MAX_DOCUMENT_CHARACTERS = 2**30
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is an empty cell


def json_table(file: TextFile, *, by_line: bool) -> Table:
    """Open JSON Lines, which stream, or one JSON document, which is held in memory."""
    if by_line or _has_record_lines(file):
        return _table(file, lambda: _line_records(file))
    document = _parse("".join(file.lines(_MAX_DOCUMENT_CHARACTERS)), file.name, 1)
    records = [_record(item, file.name) for item in _items(document, file.name)]
    return _table(file, lambda: records)


def exact_series(values: list[Any]) -> pl.Series | None:
    """Return the values as a typed column, or None if that would change one."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            series = pl.Series(values, strict=False)
            if series.dtype != pl.Object and series.to_list() == values:
                return series
    return None


def _has_record_lines(file: TextFile) -> bool:
    lines = list(islice(filter(str.strip, file.lines(_MAX_DOCUMENT_CHARACTERS)), 2))
    return len(lines) == 2 and lines[0].startswith("{") and lines[0].rstrip().endswith("}")


def _line_records(file: TextFile) -> Iterator[Record | None]:
    for number, line in enumerate(file.lines(), 1):
        yield _record(_parse(line, file.name, number), file.name) if line.strip() else None


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise AfieldError(
            f"{name}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). Mend or "
            "remove it."
        ) from None


def _items(document: Any, name: str) -> list[Any]:
    """Find the rows: in a list, under one key, or in the shapes that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    parts = list(document.values())
    with suppress(TypeError, ValueError):
        if {"columns", "data"} <= document.keys():
            rows = [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
            return _with_keys(rows, document.get("index", range(len(rows))), "index")
    lists = [k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) == 1:
        return list(document[lists[0]])
    if parts and all(isinstance(part, dict) for part in parts):
        if not (all(map(str.isdigit, parts[0])) or "text" in document.keys() - parts[0].keys()):
            return _with_keys(parts, document, "key")
        index = dict.fromkeys(row for part in parts for row in part)
        rows = [{column: part.get(row) for column, part in document.items()} for row in index]
        return _with_keys(rows, index, "index")
    if not lists and not all(isinstance(part, list) for part in parts):
        return [document]
    if not lists and len(set(map(len, parts))) <= 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
    raise AfieldError(
        f"{name} holds several lists ({listing(lists or document)}). Save the one you want as a "
        "list of objects, one for each row."
    )


def _with_keys(rows: list[Record], keys: Iterable[Any], column: str) -> list[Record]:
    """Keep the rows' keys in a column, unless they only count the rows."""
    if all(str(key) == str(place) for place, key in enumerate(keys)):
        return rows
    column = names.unused_name(column, {name for row in rows for name in row})
    return [row | {column: key} for row, key in zip(rows, keys, strict=True)]


def _record(item: Any, name: str) -> Record:
    if isinstance(item, dict):
        return item
    if item is None or isinstance(item, str):
        return {"text": item} if item is not None else {}
    raise AfieldError(
        f"{name} has a row that is neither an object nor a string. Write each row like "
        '{"text": "...", "label": "..."}.'
    )


def _table(file: TextFile, records: Callable[[], Iterable[Record | None]]) -> Table:
    """Settle each column's type on all rows first: a key may first appear in the last."""
    seen: dict[str, set[pl.DataType | None]] = defaultdict(set)
    name = file.name
    for batch in batched(filter(None, records()), 4096):
        columns = dict.fromkeys(key for record in batch for key in record)
        check_columns(len(columns.keys() | seen.keys()), name)
        for column in columns:
            values = [record.get(column) for record in batch]
            _check_nesting(values, name)
            series = exact_series(values)
            seen[column].add(None if series is None else series.dtype)
    types = {column: _common_type(dtypes) for column, dtypes in seen.items()}

    def frames(size: int) -> Iterator[pl.DataFrame]:
        # An empty line is a blank row, except in one column, where that would be an empty input.
        rows = (record or {} for record in records() if record is not None or len(types) > 1)
        for batch in batched(rows, size):
            yield pl.DataFrame(
                {key: _column([row.get(key) for row in batch], types[key]) for key in types}
            )

    return Table(name, frames, style=Style(bom=file.needs_bom))


def _common_type(dtypes: set[pl.DataType | None]) -> pl.DataType | None:
    dtypes = dtypes - {pl.Null()}
    if dtypes == {pl.Int64(), pl.Float64()}:
        return pl.Float64()
    return next(iter(dtypes)) if len(dtypes) == 1 else None


def _column(values: list[Any], dtype: pl.DataType | None) -> pl.Series:
    """Build a column; one of mixed types becomes text, and half an emoji a question mark."""
    if dtype is not None:
        return pl.Series(values, dtype=dtype, strict=False)
    texts = (
        v if v is None or type(v) is str else json.dumps(v, ensure_ascii=False) for v in values
    )
    return pl.Series([t and t.encode(errors="replace").decode() for t in texts], dtype=pl.String)


def _check_nesting(values: list[Any], name: str) -> None:
    for _ in range(MAX_NESTING + 1):
        nested = [v.values() if type(v) is dict else v for v in values if type(v) in (dict, list)]
        if not nested:
            return
        values = [value for container in nested for value in container]
    raise _too_deep(name)


def _too_deep(name: str) -> AfieldError:
    return AfieldError(f"{name} nests values more than {MAX_NESTING} deep. Flatten its rows.")
