"""Excel workbooks: one sheet as a table, with its cells as the sheet shows them."""

import html
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import polars as pl
from openpyxl.packaging.relationship import get_dependents
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS

from afield.errors import AfieldError, listing
from afield.io.formats.header import (
    column_names,
    find_header,
    named_header,
    skips_total,
)
from afield.io.formats.table import SAMPLE_ROWS, TEMPORAL, Style, Table
from afield.io.limits import MAX_SHEET_CELLS, check_columns
from afield.io.names import unused_name
from afield.io.options import ReadOptions

logger = logging.getLogger(__name__)

Cell = tuple[Any, str]  # a value and its number format
Row = dict[int, Cell]  # the cells that hold something, by their column from 0
Links = dict[int, dict[int, str]]  # addresses by column and row, from 0

_MAX_ROWS = 2**20  # as in Excel
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_LINK = re.compile(rb"<(?:\w+:)?hyperlink ([^>]*)>")
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')
# Excel shows these two in each reader's own way, so the file does not say how they looked.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm:ss"}
_COMMON_TYPES = {frozenset({int, float}): pl.Float64, frozenset({date, datetime}): pl.Datetime}
_PADDED = re.compile(r"0[-0 ]+")  # a zip code or a part number
_DATE_TOKEN = re.compile(r'(?i)\[[hms]+\]|\[.*?\]|"[^"]*"|\\.|am/pm|y+|m+|d+|h+|s+|\.0+')
_STRFTIME = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A"}
_UNITS = {"d": "day", "m": "month", "h": "hour", "s": "second"}
_EPOCH = datetime(1899, 12, 31)


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """Keep the strings escaped: openpyxl's own method drops "x005F_" from any text."""
        package: Any = self.package
        if (part := package.find(SHARED_STRINGS)) is not None:
            for _, node in iterparse(self.archive.open(part.PartName[1:])):
                if node.tag.endswith("}si"):
                    runs = node.findall("{*}t") + node.findall("{*}r/{*}t")
                    self.shared_strings.append("".join(run.text or "" for run in runs))
                    node.clear()

    def merges_and_links(self, title: str) -> tuple[list[Any], Links]:
        """What openpyxl leaves out when it streams a sheet."""
        part = next(link.target for sheet, link in self.parser.find_sheets() if sheet.name == title)
        content, links = self.archive.read(part), defaultdict[int, dict[int, str]](dict)
        tags = (dict(_ATTRIBUTE.findall(tag.decode())) for tag in _LINK.findall(content))
        if found := [tag for tag in tags if "id" in tag]:  # The others lead within the workbook.
            folder, _, file = part.rpartition("/")
            related = get_dependents(self.archive, f"{folder}/_rels/{file}.rels")
            targets = {relation.Id: relation.Target for relation in related}
            for link in found:
                row, column = coordinate_to_tuple(link["ref"].partition(":")[0])
                anchor = f"#{html.unescape(link['location'])}" if "location" in link else ""
                links[column - 1][row - 1] = targets[link["id"]] + anchor
        return [range_boundaries(ref.decode()) for ref in _MERGED.findall(content)], links


def workbook_table(path: Path, name: str, options: ReadOptions) -> Table:
    """Open one sheet."""
    rows, merged, links = _load(path, name, options)
    places = sorted({place for row in rows for place in row})
    check_columns(len(places), name)
    header, start = find_header(_texts(rows, places), options, name)
    if len(places) > 1:
        above = _texts(rows[start:-1], places)
        rows = rows[:-1] if skips_total(_texts(rows[-1:], places)[0], above, name) else rows
    _fill_merged(rows, [bounds for bounds in merged if bounds[1] > start])
    style = Style(headings=column_names(header, len(places), name))
    columns, link_columns = {}, {}
    for number, (column, place) in enumerate(zip(style.headings, places, strict=True)):
        cells = [row.get(place) for row in rows[start:]]
        if any(cells) or (header and header[number].strip()):
            columns[column], style.sheet_cells[column] = _column_values(cells)
            addresses = [links[place].get(row) for row in range(start, len(rows))]
            if any(addresses) and set(addresses) - {None, *columns[column]}:
                link_column = unused_name(f"{column}_link_address", style.headings)
                link_columns[link_column] = pl.Series(addresses)
    frames = pl.DataFrame(columns | link_columns).iter_slices
    return Table(name, frames, has_header=bool(header), style=style)


def _load(path: Path, name: str, options: ReadOptions) -> tuple[list[Row], list[Any], Links]:
    """Return the sheet's rows, to the last that holds something, its merged ranges and links."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of charts etc.
            reader = _Reader(file, read_only=True, data_only=True, keep_links=False)
            reader.read()
            sheet = _choose_sheet(reader.wb.worksheets, name, options)
            rows = list(_rows(sheet, name))
            merged, links = reader.merges_and_links(sheet.title)
    except AfieldError:
        raise
    except Exception as error:  # The zip, XML and workbook layers each have their own.
        raise AfieldError(
            f"{name} cannot be read as a workbook ({str(error).partition(chr(10))[0]}). Save it "
            "again as .xlsx, with no password."
        ) from None
    while rows and not rows[-1]:
        rows.pop()
    return rows, merged, links


def _rows(sheet: Any, name: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs declare a wrong size.
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = {
            place: (cell.value, _LOCAL_DATES.get(cell.number_format, cell.number_format))
            for place, cell in enumerate(cells)
            if cell.value not in (None, "")
        }
        if number * max(row, default=0) > MAX_SHEET_CELLS or number > _MAX_ROWS:
            raise AfieldError(
                f"{name} has a sheet of more than {MAX_SHEET_CELLS:,} cells, up to row {number:,}. "
                "Delete stray cells, or save it as CSV."
            )
        yield row | {p: (unescape(v), "") for p, (v, _) in row.items() if isinstance(v, str)}


def _choose_sheet(sheets: list[Any], name: str, options: ReadOptions) -> Any:
    """Return the sheet that was asked for, or that alone holds a table."""
    if options.sheet is not None:
        by_name = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        by_name |= {sheet.title.strip().casefold(): sheet for sheet in sheets}
        if (sheet := by_name.get(str(options.sheet).strip().casefold())) is None:
            raise AfieldError(
                f"{name} has no sheet {options.sheet!r}; it has "
                f"{listing(sheet.title for sheet in sheets)}. Name one with `sheet=`."
            )
        return sheet
    shown = [
        sheet for sheet in sheets if sheet.sheet_state == "visible" and any(_rows(sheet, name))
    ]
    if len(shown) <= 1:
        return (shown or sheets)[0]
    tables = []
    for sheet in shown:
        rows = list(islice(_rows(sheet, name), SAMPLE_ROWS))
        if named_header(_texts(rows, sorted(set[int]().union(*rows))), options) is not None:
            tables.append(sheet)
    if len(tables) != 1:
        titles = listing(sheet.title for sheet in shown)
        raise AfieldError(f"{name} has the sheets {titles}. Name one with `sheet=`.")
    logger.warning("%s: reading the sheet %r; `sheet=` names another.", name, tables[0].title)
    return tables[0]


def _texts(rows: list[Row], places: list[int]) -> list[list[str]]:
    return [[_text(_shown(*row.get(p, ("", "")))) for p in places] for row in rows[:SAMPLE_ROWS]]


def _fill_merged(rows: list[Row], merged: list[Any]) -> None:
    """A cell that is merged down several rows belongs to each of them."""
    for left, top, _, bottom in merged:
        if top <= len(rows) and (cell := rows[top - 1].get(left - 1)):
            for row in filter(None, rows[top:bottom]):
                row[left - 1] = cell


def _column_values(cells: list[Cell | None]) -> tuple[pl.Series, dict[Any, Cell]]:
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


def _text(value: object) -> str:
    return str(value).upper() if isinstance(value, bool) else str(value)


def _shown(value: Any, number_format: str) -> Any:
    """Return the text that the format makes of a value, or the value if that says it all."""
    code = number_format.partition(";")[0]
    plain = code.replace("\\", "")
    if isinstance(value, datetime) and plain in _LOCAL_DATES.values():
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
        if token[0] == ".":
            return f".{moment.microsecond:06}"[: len(token)]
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
