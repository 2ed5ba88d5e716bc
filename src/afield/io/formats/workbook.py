"""Excel workbooks: one sheet as a table, with its cells as the sheet shows them."""

import html
import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

import polars as pl
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHARED_STRINGS

from afield.errors import AfieldError, listing
from afield.io.formats.header import (
    column_names,
    find_header,
    named_header,
    repeated_columns,
    skips_total,
)
from afield.io.formats.number_formats import LOCAL_DATES, Cell, cell_text, column_values
from afield.io.formats.table import SAMPLE_ROWS, Style, Table
from afield.io.limits import MAX_SHEET_CELLS, check_columns
from afield.io.names import unused_name
from afield.io.options import ReadOptions

logger = logging.getLogger(__name__)

Row = dict[int, Cell]  # the cells that hold something, by their column from 0
Links = dict[int, dict[int, str]]  # addresses by column and row, from 0

_MAX_ROWS = 2**20  # as in Excel
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_LINK = re.compile(rb"<(?:\w+:)?hyperlink ([^>]*)>")
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*)"')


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
            targets = {r.Id: r.Target for r in get_dependents(self.archive, get_rels_path(part))}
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
    columns, style = {}, Style()
    titles = column_names(header, len(places), name)
    for column, place in zip(titles, places, strict=True):
        cells = [row.get(place) for row in rows[start:]]
        if any(cells) or (header and header[places.index(place)].strip()):
            columns[column], style.sheet_cells[column] = column_values(cells)
    for column, place in zip(titles, places, strict=True):
        addresses = [links[place].get(number) for number in range(start, len(rows))]
        if column in columns and set(addresses) - {None, *columns[column]}:
            columns[unused_name(f"{column}_link_address", columns)] = pl.Series(addresses)
    frames, repeats = pl.DataFrame(columns).iter_slices, repeated_columns(header, titles)
    return Table(name, frames, has_header=bool(header), repeats=repeats, style=style)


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
            place: (cell.value, LOCAL_DATES.get(cell.number_format, cell.number_format))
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
    return [[cell_text(row[p]) if p in row else "" for p in places] for row in rows[:SAMPLE_ROWS]]


def _fill_merged(rows: list[Row], merged: list[Any]) -> None:
    """A cell that is merged down several rows belongs to each of them."""
    for left, top, _, bottom in merged:
        if top <= len(rows) and (cell := rows[top - 1].get(left - 1)):
            for row in filter(None, rows[top:bottom]):
                row[left - 1] = cell
