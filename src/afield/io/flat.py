"""Spell nested and binary values as text."""

import base64
import json

import polars as pl


def flat(column: pl.Series) -> pl.Series:
    """Spell what a cell cannot hold as text: lists and objects in JSON, bytes in Base64."""
    if column.dtype == pl.Binary:
        return column.bin.encode("base64")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    if not column.dtype.is_nested():
        return column
    cells = [
        None if cell is None else json.dumps(cell, ensure_ascii=False, default=_json_text)
        for cell in column.to_list()
    ]
    return pl.Series(column.name, cells, dtype=pl.String)


def _json_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
