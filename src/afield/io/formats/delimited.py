"""CSV, TSV, other delimited text, and one text a line."""

import csv
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, repeat

import polars as pl

from afield.errors import AfieldError
from afield.io.formats.header import (
    Rows,
    column_names,
    filled,
    find_header,
    named_header,
    skips_total,
)
from afield.io.formats.table import SAMPLE_ROWS, Style, Table, batched
from afield.io.formats.text_file import TextFile
from afield.io.limits import MAX_LINE_CHARACTERS, check_columns
from afield.io.options import ReadOptions

logger = logging.getLogger(__name__)

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?")
ONE_COLUMN = "\uffff"  # not a character, so it splits nothing

_SAMPLE_CHARACTERS = 2**20
_CANDIDATES = "\t;|,@"  # a tie goes to the first: the rarest in prose
_SPELT_OUT = {"\\t": "\t", "tab": "\t", "none": ONE_COLUMN}


def find_delimiter(lines: Sequence[str], options: ReadOptions) -> str:
    """Return the user's delimiter, else the header's, else the one that splits rows evenly."""
    if options.delimiter is not None:
        delimiter = _SPELT_OUT.get(options.delimiter.lower(), options.delimiter)
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise AfieldError(
                f"`delimiter=` takes one character, 'tab' or 'none', not {options.delimiter!r}."
            )
        return delimiter
    parsed = {mark: list(csv.reader(lines, delimiter=mark)) for mark in _CANDIDATES}
    headers = {}
    for mark, rows in parsed.items():
        place = named_header(rows, options)
        if place is not None and _fits_rows(rows[place], rows[place + 1 :], mark):
            headers[mark] = place
    if headers:
        return min(headers, key=headers.__getitem__)
    consistency = {mark: _width_consistency(parsed[mark], mark) for mark in _CANDIDATES}
    best = max(consistency, key=consistency.__getitem__)
    return best if consistency[best] else ONE_COLUMN


def _fits_rows(header: Sequence[str], below: Rows, mark: str) -> bool:
    """Whether the rows bear out a header: "Nice image, text, and sound" is none."""
    widths = Counter(len(row) for row in below if filled(row))
    if len(header) < 2 or mark == "@":
        return False
    return not _is_spaced(header) or 2 * widths[len(header)] >= widths.total()


def _is_spaced(header: Sequence[str]) -> bool:
    return len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])


def _width_consistency(rows: Rows, mark: str) -> float:
    """Return the share of rows that have the usual width, or 0 if `mark` is only punctuation."""
    rows = [row for row in rows if filled(row)]
    split = [row for row in rows if len(row) > 1]
    titles = rows.index(split[0]) if split else 0
    if len(split) < max(1, titles, 0.7 * (len(rows) - titles)):
        return 0
    ends = [row[-1] for row in split]
    ends_in_class = len(set(ends)) <= len(ends) / 2 and all(len(e.split()) <= 3 for e in ends)
    spaced = sum(end.startswith(" ") for end in ends) > len(ends) / 2
    if mark != "\t" and (spaced or mark == "@") and not (ends_in_class and split == rows):
        return 0
    return max(Counter(map(len, split)).values()) / len(rows)


class _BadQuotes(AfieldError):
    """A quoted cell that does not end as CSV requires."""


@dataclass(frozen=True)
class _Layout:
    file: TextFile
    delimiter: str
    header: list[str]
    skipped_lines: int  # the header and what stands above it
    width: int
    quoted: bool = True
    data_rows: int | None = None  # if a total follows them

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each data row, no wider than the table, with the number of lines that it took."""
        reader = csv.reader(
            islice(self.file.lines(), self.skipped_lines, None),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=_is_spaced(self.header),
            strict=True,
        )
        done = 0
        try:
            for row in reader:
                if len(row) > self.width and filled(row[self.width :]):
                    raise AfieldError(
                        f"{self.file.name}, line {self.skipped_lines + done + 1}: {len(row)} "
                        f"cells, where the table has {self.width}. Put quotes around text that "
                        f"holds {self.delimiter!r}, or give the right `delimiter=` ('none' for one "
                        "text a line)."
                    )
                del row[self.width :]
                yield reader.line_num - done, row
                done = reader.line_num
        except csv.Error:
            raise _BadQuotes(
                f"{self.file.name}, line {self.skipped_lines + done + 1}: a quoted cell is not "
                'closed properly. Close it, and double ("") each quote inside it.'
            ) from None

    def rows(self) -> Iterator[list[str]]:
        """Yield the data rows. Empty lines count, but not at the end."""
        gaps = 0
        # Joined files repeat their header, perhaps after a byte-order mark.
        headers = [
            [mark + name for name in self.header[:1]] + self.header[1:] for mark in ("", "\ufeff")
        ]
        for _, row in islice(self.records(), self.data_rows):
            if not row or (self.width > 1 and row in headers):
                gaps += 1
                continue
            if gaps:
                yield from repeat([""] * self.width, gaps)
                gaps = 0
            yield row if len(row) == self.width else row + [""] * (self.width - len(row))


def delimited_table(file: TextFile, options: ReadOptions, *, prose: bool) -> Table:
    """Open delimited text, every cell as a string. `prose` marks a file that need not be CSV."""
    # The csv module has only this process-wide setting; it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_CHARACTERS))
    lines = list(islice(file.first_lines(_SAMPLE_CHARACTERS), SAMPLE_ROWS))
    delimiter = find_delimiter(lines, options)
    rows = list(csv.reader(lines, delimiter=delimiter))
    check_columns(max(map(len, rows), default=0), file.name)
    prose = prose and delimiter == ONE_COLUMN
    header, start = find_header(rows, options, file.name, prose=prose)
    widths = [len(row) for row in rows[start:] if filled(row)] or [1]
    width = len(header) or max(sorted(set(widths)), key=widths.count)
    above = csv.reader(lines, delimiter=delimiter)
    list(islice(above, start))  # A row may take several lines.
    layout = _checked(_Layout(file, delimiter, header, above.line_num, width), prose and not header)
    columns = column_names(header, width, file.name)
    schema = dict.fromkeys(columns, pl.String)

    def frames(size: int) -> Iterator[pl.DataFrame]:
        for batch in batched(layout.rows(), size):
            frame = pl.DataFrame(list(zip(*batch, strict=True)), schema, orient="col")
            yield frame.select(pl.all().replace("", None))

    style = Style(bom=file.needs_bom, headings=columns)
    return Table(file.name, frames, has_header=bool(header), style=style)


def fasttext_table(file: TextFile) -> Table:
    """Open lines such as `__label__a __label__b some text`; several labels become a JSON list."""

    def row(line: str) -> tuple[str | None, str | None]:
        labels = FASTTEXT_LABEL.findall(line)
        label = json.dumps(labels, ensure_ascii=False) if labels[1:] else min(labels, default=None)
        return FASTTEXT_LABEL.sub("", line).strip() or None, label

    def frames(size: int) -> Iterator[pl.DataFrame]:
        schema = dict.fromkeys(("text", "label"), pl.String)
        for batch in batched(map(row, file.lines()), size):
            yield pl.DataFrame(batch, schema, orient="row")

    return Table(file.name, frames, style=Style(bom=file.needs_bom))


def _checked(layout: _Layout, prose: bool) -> _Layout:
    """Read every row once, to find a total and to settle whether quotes are CSV's or just text.

    They are text in many published TSV files. Read as CSV, such a file silently loses the rows
    between two stray quotes.
    """
    literal, name = replace(layout, quoted=False), layout.file.name
    spans_lines, short = False, 0
    last: tuple[int, list[str]] = (0, [])
    try:
        for place, (lines, row) in enumerate(layout.records()):
            spans_lines |= lines > 1
            short += 0 < len(row) < layout.width
            if any(row):
                last = place, row
    except _BadQuotes:
        if not layout.quoted or not _lines_are_rows(layout):
            raise
        if layout.delimiter in ",;":
            logger.warning("%s: its quotes do not pair up, so they stay text.", name)
        return _checked(literal, prose)
    usually_quoted = layout.delimiter in ",;" or (layout.width == 1 and not prose)
    if spans_lines and not usually_quoted and _lines_are_rows(layout):
        return _checked(literal, prose)
    if short:
        logger.warning(
            "%s: rows with too few cells, whose last are taken as empty: %d. Look for notes, or "
            "line breaks outside quotes.",
            name,
            short,
        )
    above = [row for _, row in islice(layout.records(), min(last[0], SAMPLE_ROWS))]
    has_total = layout.width > 1 and skips_total(last[1], above, name)
    return replace(layout, data_rows=last[0]) if has_total else layout


def _lines_are_rows(layout: _Layout) -> bool:
    lines = layout.file.lines()
    above = list(islice(lines, layout.skipped_lines))
    if above and '"' in above[-1]:  # Whatever quoted the header quotes cells too.
        return False
    return all(line.count(layout.delimiter) == layout.width - 1 for line in lines if line.strip())
