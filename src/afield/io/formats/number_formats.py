"""Spell a workbook's cells as their number formats show them, but never round a number."""

import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import polars as pl

from afield.io.formats.table import TEMPORAL

Cell = tuple[Any, str]  # a value and its number format

# Excel shows these two in each reader's own way, so the file does not say how they looked.
LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm:ss"}
_COMMON_TYPES = {frozenset({int, float}): pl.Float64, frozenset({date, datetime}): pl.Datetime}
_PADDED = re.compile(r"0[-0 ]+")  # a zip code or a part number
_DATE_TOKEN = re.compile(r'\[[hms]+\]|\[.*?\]|"[^"]*"|\\.|am/pm|y+|m+|d+|h+|s+', re.IGNORECASE)
_STRFTIME = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
_UNITS = {"d": "day", "m": "month", "h": "hour", "s": "second"}
_EPOCH = datetime(1899, 12, 31)


def column_values(cells: list[Cell | None]) -> tuple[pl.Series, dict[Any, Cell]]:
    """Return a column, and the formatted cell that each of its values stands for.

    Plain numbers, dates or truth values keep their type. Any other column is text.
    """
    values = [cell and _shown(*cell) for cell in cells]
    pairs = {(v, cell[0]) for v, cell in zip(values, cells, strict=True) if cell and cell[1]}
    if len(dict(pairs)) < len(pairs):  # The formats hide a difference, such as the year.
        values = [cell and cell[0] for cell in cells]
    kinds = frozenset(map(type, values)) - {type(None)}
    if len(kinds) > 1 and kinds not in _COMMON_TYPES:
        values = [None if value is None else _text(value) for value in values]
    originals = {
        value: cell
        for value, cell in zip(values, cells, strict=True)
        if cell and cell[1] and cell != (value, "General")
    }
    return pl.Series(values, dtype=_COMMON_TYPES.get(kinds)), originals


def cell_text(cell: Cell) -> str:
    """Return one cell as text."""
    return _text(_shown(*cell))


def _text(value: object) -> str:
    return str(value).upper() if isinstance(value, bool) else str(value)


def _shown(value: Any, number_format: str) -> Any:
    """Return the text that the format makes of a value, or the value if that says it all."""
    code = number_format.partition(";")[0]
    plain = code.replace("\\", "")
    if isinstance(value, datetime) and plain in LOCAL_DATES.values():
        return value.date() if value.time() == time() and "h" not in code else value
    if isinstance(value, TEMPORAL):
        return _date_text(value, code)
    if type(value) in (int, float) and plain.endswith("%"):
        return f"{(Decimal(str(value)) * 100).normalize():f}%"
    if type(value) is int and value >= 0 and _PADDED.fullmatch(plain):
        digits = f"{value:0{plain.count('0')}}"
        return (
            plain.replace("0", "{}").format(*digits) if len(digits) == plain.count("0") else digits
        )
    return value


def _date_text(value: date | time | timedelta, code: str) -> str:
    if isinstance(value, timedelta):
        moment = _EPOCH + abs(value)
    elif isinstance(value, time):
        moment = datetime.combine(_EPOCH, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    code = code if _DATE_TOKEN.search(code) and code != "General" else "yyyy-mm-dd hh:mm:ss"

    def spell(found: re.Match[str]) -> str:
        token = found[0].lower()
        if token.strip("[hms]") == "" and token[0] == "[":  # elapsed time, past a day too
            unit = timedelta(seconds={"h": 3600, "m": 60, "s": 1}[token[1]])
            return str((moment - _EPOCH) // unit)
        if token[0] in '["\\':  # a colour or a locale; literal text
            return "" if token[0] == "[" else found[0].strip('"\\')
        if token == "am/pm":
            return "PM" if moment.hour >= 12 else "AM"
        if token in _STRFTIME or token[0] == "y":
            return moment.strftime(_STRFTIME.get(token, "%Y"))
        is_minute = token[0] == "m" and ":" in code[max(0, found.start() - 1) : found.end() + 1]
        number = getattr(moment, "minute" if is_minute else _UNITS[token[0]])
        if token[0] == "h" and "am/pm" in code.lower():
            number = number % 12 or 12
        return f"{number:0{len(token)}}"

    sign = "-" if isinstance(value, timedelta) and value < timedelta() else ""
    return sign + _DATE_TOKEN.sub(spell, code)
