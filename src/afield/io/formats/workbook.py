"""Excel workbooks."""

from __future__ import annotations

import logging
import re
import zipfile
from dataclasses import replace
from datetime import time
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from afield.errors import AfieldError, listing
from afield.io.formats.header import column_names, find_header, named_header, skips_total
from afield.io.formats.table import SAMPLE_ROWS, Table
from afield.io.limits import MAX_SHEET_CELLS, check_columns, check_unpacked
from afield.io.options import ReadOptions

if TYPE_CHECKING:
    from fastexcel import ExcelReader

logger = logging.getLogger(__name__)

_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')


def workbook_table(path: Path, name: str, options: ReadOptions) -> Table:
    """Open one sheet. Columns of numbers or dates keep their type."""
    import fastexcel

    try:
        _check_size(path, name)
        book = fastexcel.read_excel(path.read_bytes())
        sheet, cells = _choose_sheet(book, name, options)
        check_columns(cells.width, name)
        header, start = find_header(_first_rows(cells), options, name)
        end = cells.height
        if cells.width > 1 and skips_total(
            _first_rows(cells.tail(1))[0], _first_rows(cells[start:-1]), name
        ):
            end -= 1
        body = cells[start:end]
        typed = _typed_rows(book, sheet, cells.height - start, body.height) if body.height else body
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise AfieldError(
            f"{name} cannot be read as a workbook ({str(error).splitlines()[0]}). Save it again "
            "as .xlsx, with no password."
        ) from None
    columns = column_names(header, cells.width, name)
    frame = pl.DataFrame(
        {
            column: _typed(text, values)
            for column, text, values in zip(columns, body, typed, strict=True)
            if column in map(str.strip, header) or text.null_count() < len(text)
        }
    )
    return replace(Table.of(name, frame), has_header=bool(header))


def _typed_rows(book: ExcelReader, sheet: str, from_end: int, rows: int) -> pl.DataFrame:
    """Read the data again, now that the header cannot turn every column into text."""
    height = book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").height
    return book.load_sheet(
        sheet, header_row=None, skip_rows=height - from_end, n_rows=rows, schema_sample_rows=None
    ).to_polars()


def _check_size(path: Path, name: str) -> None:
    """Refuse what the reader, which holds a sheet as a full grid, could not hold."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(sum(part.file_size for part in archive.infolist()), path, name)
        for part in archive.namelist():
            with archive.open(part) as file:
                last = _LAST_CELL.search(file.read(4096))
            if last:
                width = sum((letter - 64) * 26**i for i, letter in enumerate(last[1][::-1]))
                if width * int(last[2]) > MAX_SHEET_CELLS:
                    raise AfieldError(
                        f"{name} has a sheet of more than {MAX_SHEET_CELLS:,} cells, up to "
                        f"{(last[1] + last[2]).decode()}. Delete stray cells, or save it as CSV."
                    )


def _choose_sheet(book: ExcelReader, name: str, options: ReadOptions) -> tuple[str, pl.DataFrame]:
    """Return the sheet that was asked for or that alone holds a table, with its cells as text."""
    sheets = book.sheet_names
    if options.sheet is not None:
        by_name = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        by_name |= {sheet.strip().casefold(): sheet for sheet in sheets}
        if (sheet := by_name.get(str(options.sheet).strip().casefold())) is None:
            raise AfieldError(
                f"{name} has no sheet {options.sheet!r}; it has {listing(sheets)}. Name one with "
                "--sheet."
            )
        sheets = [sheet]
    loaded = [book.load_sheet(sheet, header_row=None, dtypes="string") for sheet in sheets]
    shown = [sheet for sheet in loaded if sheet.visible == "visible" and sheet.height]
    cells = {sheet.name: sheet.to_polars() for sheet in shown or loaded[:1]}
    if len(cells) > 1:
        tables = [s for s in cells if named_header(_first_rows(cells[s]), options) is not None]
        if len(tables) != 1:
            raise AfieldError(f"{name} has the sheets {listing(cells)}. Name one with --sheet.")
        logger.warning("%s: reading the sheet %r; --sheet names another.", name, tables[0])
        return tables[0], cells[tables[0]]
    return cells.popitem()


def _first_rows(cells: pl.DataFrame) -> list[list[str]]:
    return [[cell or "" for cell in row] for row in cells.head(SAMPLE_ROWS).rows()]


def _typed(text: pl.Series, values: pl.Series) -> pl.Series:
    """Prefer a column's own type, unless that loses a cell such as "NA" among numbers."""
    if values.dtype == pl.String or values.null_count() != text.null_count():
        return text
    if values.dtype.is_float() and ((values % 1 == 0) & (values.abs() < 2**53)).all():
        return values.cast(pl.Int64)
    if values.dtype == pl.Datetime and (values.dt.time() == time()).all():
        return values.dt.date()
    return values
