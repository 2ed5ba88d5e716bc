"""Find what separates the columns of delimited text, which is often full of commas itself."""

import csv
from collections import Counter
from collections.abc import Sequence

from afield.errors import AfieldError
from afield.io.formats.header import Rows, filled, named_header
from afield.io.options import ReadOptions

ONE_COLUMN = "\uffff"  # not a character, so it splits nothing

_CANDIDATES = "\t;|,@"  # a tie goes to the first: the rarest in prose
_SPELT_OUT = {"\\t": "\t", "tab": "\t", "none": ONE_COLUMN}


def find_delimiter(lines: Sequence[str], options: ReadOptions) -> str:
    """Return the user's delimiter, else the header's, else the one that splits rows evenly."""
    if options.delimiter is not None:
        delimiter = _SPELT_OUT.get(options.delimiter.lower(), options.delimiter)
        if len(delimiter) != 1 or delimiter in '"\r\n':
            raise AfieldError(
                f"--delimiter takes one character, 'tab' or 'none', not {options.delimiter!r}."
            )
        return delimiter
    parsed = {mark: sample_rows(lines, mark) for mark in _CANDIDATES}
    headers = {}
    for mark, rows in parsed.items():
        place = named_header(rows, options)
        if place is not None and _heads(rows[place], rows[place + 1 :], mark):
            headers[mark] = place
    if headers:
        return min(headers, key=headers.__getitem__)
    evenness = {mark: _evenness(parsed[mark], mark) for mark in _CANDIDATES}
    best = max(evenness, key=evenness.__getitem__)
    return best if evenness[best] else ONE_COLUMN


def sample_rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Split the first lines, forgiving stray quotes."""
    return list(csv.reader(lines, delimiter=delimiter))


def _heads(header: Sequence[str], below: Rows, mark: str) -> bool:
    """Whether the rows bear out a header: "Nice image, text, and sound" is none."""
    widths = Counter(len(row) for row in below if filled(row))
    if len(header) < 2 or mark == "@":
        return False
    spaced = all(cell.startswith(" ") for cell in header[1:])
    return not spaced or 2 * widths[len(header)] >= widths.total()


def _evenness(rows: Rows, mark: str) -> float:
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
