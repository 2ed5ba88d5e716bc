"""Write rows to an Excel workbook, in which text is always a string cell."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from afield.errors import AfieldError
from afield.io.flat import flat
from afield.io.output.text import Write

_EXACT_INTEGERS = 10**15  # Excel rounds longer numbers, such as ids.


@contextmanager
def workbook(path: Path) -> Iterator[Write]:
    """One sheet, written row by row in flat memory."""
    settings = {"constant_memory": True, "tmpdir": str(path.parent), "use_zip64": True}
    try:
        with xlsxwriter.Workbook(str(path), settings) as book:
            yield _Sheet(book).write
    except FileCreateError as error:
        raise OSError(str(error)) from error


class _Sheet:
    def __init__(self, book: xlsxwriter.Workbook) -> None:
        self._sheet = book.add_worksheet()
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._row = 0

    def write(self, frame: pl.DataFrame) -> None:
        frame = pl.DataFrame([flat(column) for column in frame])
        # Through text, so that 0.9 is not widened to 0.899999976.
        frame = frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
        header = [] if self._row else [tuple(frame.columns)]
        for row in header + frame.rows():
            for column, value in enumerate(row):
                if value is not None and self._write_cell(column, value):
                    raise AfieldError(
                        f"Row {self._row:,} does not fit a workbook, which holds 1,048,576 rows "
                        "and 32,767 characters a cell. Write .csv or .parquet instead."
                    )
            self._row += 1

    def _write_cell(self, column: int, value: object) -> object:
        """Return xlsxwriter's status, which is not zero if the value was cut or dropped."""
        sheet, place = self._sheet, (self._row, column)
        if isinstance(value, bool):
            return sheet.write_boolean(*place, value)
        if isinstance(value, int | Decimal) and -_EXACT_INTEGERS < value < _EXACT_INTEGERS:
            return sheet.write_number(*place, value)
        if isinstance(value, float) and math.isfinite(value):
            return sheet.write_number(*place, value)
        if isinstance(value, date) and getattr(value, "tzinfo", None) is None:
            style = self._moment if isinstance(value, datetime) else self._day
            return sheet.write_datetime(*place, value, style)
        text = str(value)
        if text.startswith("<r>") and text.endswith("</r>"):  # xlsxwriter would take it as XML
            return sheet.write_rich_string(*place, text[0], text[1], text[2:])
        return sheet.write_string(*place, text)
