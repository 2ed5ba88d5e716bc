"""Paths into nested values, such as `data.text`, as columns of their own."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from afield.io.labels import label_text
from afield.io.limits import MAX_NESTING

_MAX_PATHS = 200  # that are considered unasked
# Each item is another annotator's answer, so together they are not one row's labels.
_FIRST_ITEM_ONLY = ("annotations", "completions")


def paths_in(sample: pl.DataFrame) -> list[str]:
    """Return the paths to the plain values inside the columns that hold objects."""
    paths: dict[str, None] = {}
    for column in sample:
        if "Struct" in str(column.dtype) or column.dtype in (pl.String, pl.Object):
            top = f"{column.name}.0" if column.name in _FIRST_ITEM_ONLY else column.name
            for cell in column.to_list():
                paths |= dict.fromkeys(top + path for path in _paths(_parsed(cell), 0) if path)
    return [path for path in paths if path not in sample.columns][:_MAX_PATHS]


def with_paths(frame: pl.DataFrame, paths: Sequence[str]) -> pl.DataFrame:
    """Add a column of text for each path that starts at a column; several values are a JSON list.

    A path passes through a list by an item's number from 0, or else through all its items.
    """
    parsed: dict[str, list[Any]] = {}
    added = []
    for path in paths:
        starts = [name for name in frame.columns if path.startswith(f"{name}.")]
        if starts and path not in frame.columns:
            top = max(starts, key=len)
            if top not in parsed:
                parsed[top] = list(map(_parsed, frame[top].to_list()))
            steps = path[len(top) + 1 :].split(".")
            cells = [_cell(list(_follow(value, steps))) for value in parsed[top]]
            added.append(pl.Series(path, cells, dtype=pl.String))
    return frame.with_columns(added)


def _parsed(cell: Any) -> Any:
    """CSV exports, and JSON columns of mixed shapes, hold their objects as text."""
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _paths(value: Any, depth: int) -> Iterator[str]:
    if not isinstance(value, dict | list) or depth > MAX_NESTING:
        yield ""
    elif isinstance(value, dict):
        yield from (f".{key}{p}" for key in value for p in _paths(value[key], depth + 1))
    else:
        yield from (path for item in value for path in _paths(item, depth + 1))


def _follow(value: Any, steps: list[str]) -> Iterator[Any]:
    if not steps:
        if value is not None:
            yield value
    elif isinstance(value, dict):
        yield from _follow(value.get(steps[0]), steps[1:])
    elif isinstance(value, list) and steps[0].isdecimal():
        for item in value[int(steps[0]) :][:1]:
            yield from _follow(item, steps[1:])
    elif isinstance(value, list):
        for item in value:
            yield from _follow(item, steps)


def _cell(values: list[Any]) -> str | None:
    if not values:
        return None
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if len(items) == 1 and not isinstance(items[0], dict | list):
        text = label_text(items[0])
    else:
        whole = values[0] if len(values) == 1 else items
        text = json.dumps(whole, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode()  # JSON can hold half an emoji.
