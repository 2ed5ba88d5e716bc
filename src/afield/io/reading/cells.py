"""Turn a table's cells into inputs and labels, and paths such as `data.text` into columns."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.errors import AfieldError
from afield.io.formats.table import is_formula
from afield.io.label_format import Cell, items_of
from afield.io.labels import label_text
from afield.io.limits import MAX_NESTING, MAX_TEXT_CHARACTERS
from afield.io.reading.image_files import ImageFiles

_ERRORS = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"]
_MAX_PATHS = 200  # that are considered unasked
# Each item is another annotator's answer, so together they are not one row's labels.
_FIRST_ITEM_ONLY = ("annotations", "completions")


def texts_of(frame: pl.DataFrame, names: Sequence[str], *, pair: bool) -> list[Any]:
    """Return each row's text or pair, or None. Of a pair, the last column is the second text."""
    columns = [_texts(frame[name]) for name in names]
    second = columns.pop() if pair else None
    texts = columns[0]
    if len(columns) > 1:
        texts = ["\n".join(filter(None, parts)) or None for parts in zip(*columns, strict=True)]
    if second is None:
        return texts
    return [(a, b) if a and b else None for a, b in zip(texts, second, strict=True)]


def images_of(column: pl.Series, files: ImageFiles, name: str) -> list[Any]:
    """Return each row's path, bytes or PIL image, or None."""
    return [_image(cell, files, name) for cell in column.to_list()]


def check_texts(column: pl.Series, name: str, row_numbers: pl.Series) -> None:
    """Refuse a text column that holds something else, or far too much."""
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise AfieldError(
            f"The column {column.name!r} of {name} holds {column.dtype}, not text. Name another "
            "with `text=`."
        )
    if column.dtype == pl.String:
        too_long = row_numbers.filter(column.str.len_chars() > MAX_TEXT_CHARACTERS)
        if len(too_long):
            raise AfieldError(
                f"{name}, row {too_long[0]}: a text of more than {MAX_TEXT_CHARACTERS:,} "
                "characters. Shorten or split it."
            )


def vectors_of(column: pl.Series, name: str) -> pl.Series:
    """Return a column of features as lists or arrays, also where it was saved as text."""
    if column.dtype != pl.String:
        return column
    try:
        return pl.Series([json.loads(c or "null") for c in column], dtype=pl.List(pl.Float32))
    except (ValueError, TypeError, RecursionError):
        raise AfieldError(
            f"The features of {name} are not all lists of numbers. Run afield embed again."
        ) from None


def features_of(vectors: pl.Series, width: int) -> NDArray[np.float32]:
    """Return vectors of one width as a matrix, with a row of NaN where there is none."""
    matrix: NDArray[np.float32] = vectors.cast(pl.Array(pl.Float32, width)).to_numpy(writable=True)
    matrix[vectors.is_null().to_numpy()] = np.nan
    return matrix


def label_values(column: pl.Series) -> list[Any]:
    """Return the cells of a label or domain column as Python values."""
    if column.dtype == pl.Float32:  # Widened, 0.1 would be spelt 0.10000000149.
        column = column.cast(pl.String).cast(pl.Float64)
    return column.to_list()


def label_texts(column: pl.Series) -> list[str]:
    """Return `label_text` of each cell. A spreadsheet's error is no label."""
    if column.dtype == pl.String or column.dtype.is_integer():
        texts = _unguarded(column.cast(pl.String))
        return texts.str.strip_chars().replace(_ERRORS, "").fill_null("").to_list()
    return [label_text(value) for value in label_values(column)]


def label_cells(frame: pl.DataFrame, names: Sequence[str]) -> Sequence[Cell]:
    """Return what each row has in the label columns, which may be none."""
    if not names:
        return [""] * frame.height
    if len(names) > 1:
        return list(zip(*(label_texts(frame[name]) for name in names), strict=True))
    column = frame[names[0]]
    if not (column.dtype.is_nested() or column.dtype == pl.Object):
        return label_texts(column)
    values = column.to_list()
    return [
        items_of(v) if isinstance(v, dict | list | tuple | set) else label_text(v) for v in values
    ]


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


def _unguarded(texts: pl.Series) -> pl.Series:
    """Without the apostrophe that our CSV puts before a class such as "=>"."""
    if not texts.str.starts_with("'").any():
        return texts
    bare = texts.str.strip_prefix("'")
    return bare.zip_with(is_formula(bare), texts)


def _texts(column: pl.Series) -> list[str | None]:
    cells = column.to_list()
    if column.dtype != pl.String:
        cells = [cell if isinstance(cell, str) else label_text(cell) for cell in cells]
    return [cell if cell and not cell.isspace() and cell not in _ERRORS else None for cell in cells]


def _image(cell: Any, files: ImageFiles, name: str) -> Any:
    if isinstance(cell, dict):  # as Hugging Face stores an image
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, str | os.PathLike | int):
        path = str(cell).strip()
        return files.path_of(path) if path else None
    if cell is None or isinstance(cell, bytes) or hasattr(cell, "getpixel"):
        return cell
    raise AfieldError(
        f"The image column of {name} holds {cell!r:.40}, which is neither a path nor an "
        "image. Name another with `image=`."
    )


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
