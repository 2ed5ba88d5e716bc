"""Tell the data of delimited text or a sheet from its titles, its header and its total."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from afield.errors import AfieldError, listing
from afield.io import names
from afield.io.labels import is_date, is_number, label_key
from afield.io.options import ReadOptions

logger = logging.getLogger(__name__)

Rows = Sequence[Sequence[str]]

_MAX_TITLE_ROWS = 20
_MAX_EXTRA_HEADERS = 2
_SUBHEADING = re.compile(r'Open-Ended Response|\{"ImportId":.*')
_NO_NUMBER = {"-", "?", "n/a", "na", "nan", "none", "null", "tbc", "tbd", "unknown", "#n/a"}
_TOTAL = re.compile(r"(grand )?totals?:?|sum:", re.IGNORECASE)
_SUM = re.compile(r"[\W\d]+")


def filled(row: Sequence[str]) -> int:
    """Count the cells that hold something."""
    return sum(1 for cell in row if cell.strip())


def named_header(rows: Rows, options: ReadOptions) -> int | None:
    """Return the place of a row that holds column names which we or the user know."""
    certain = names.STANDARD | {
        names.name_key(name) for name in options.known_columns if not name.isdigit()
    }
    usual = _usual_width(rows)
    found: dict[int, tuple[int, int]] = {}
    above: list[int] = []
    for place, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        # Under rows as full as itself, a merely familiar word is more likely data.
        known = names.FAMILIAR | certain if max(above, default=0) < filled(row) else certain
        # A class may be called "image": a name does not come again in its own column.
        count = sum(
            names.name_key(cell) in known
            and not any(other[column : column + 1] == [cell] for other in rows if other != row)
            for column, cell in enumerate(row)
        )
        near_top = sum(width >= filled(row) for width in above) <= 3
        if count > 1 or (count and near_top and not _is_title(row, usual)):
            found[place] = (count, filled(row))
        above.append(filled(row))
    return max(found, key=found.__getitem__, default=None)


def find_header(
    rows: Rows, options: ReadOptions, name: str, *, prose: bool = False
) -> tuple[list[str], int]:
    """Return the header, which may be empty, and how many rows stand above the data.

    With `prose`, a doubtful first row is data.
    """
    place = None if options.no_header else named_header(rows, options)
    if place is None and not options.no_header:
        place = _unfamiliar_header(rows, name, prose)
    top = _count_title_rows(rows) if place is None else place
    if titles := [" ".join(row).strip() for row in rows[:top] if filled(row)]:
        logger.warning("%s: skipped what stands above the table: %s.", name, listing(titles, 3))
    if place is None:
        return [], top
    start = _data_start(rows, place)
    if extra := [", ".join(filter(None, row)) for row in rows[place + 1 : start]]:
        logger.warning("%s: skipped further header rows: %s.", name, listing(extra))
    header = list(rows[place])
    # A survey names a question only above the first of its tick boxes, which each hold one answer.
    for column in range(1, len(header)) if extra else ():
        if not header[column] and len(set(_cells_in(rows[place + 1 :], column))) == 1:
            header[column] = header[column - 1]
    return header, start


def skips_total(last_row: Sequence[str], above: Rows, name: str) -> bool:
    """Whether a table's last row is a spreadsheet's sum, which a note then says.

    It is data if its word, or all of its numbers, also stand in the rows `above`.
    """
    cells = {column: cell for column, cell in enumerate(last_row) if cell.strip()}
    word, *sums = cells.values() or [""]
    if not (_TOTAL.fullmatch(word.strip()) and all(map(_SUM.fullmatch, sums))):
        return False
    word_again, *sums_again = (cell in _cells_in(above, column) for column, cell in cells.items())
    if word_again or (sums and all(sums_again)):
        return False
    logger.warning("%s: skipped the last row, %r.", name, " ".join([word, *sums])[:80])
    return True


def column_names(header: Sequence[str], width: int, name: str) -> dict[str, str]:
    """Return a name of its own for every column, with the heading that it stands for."""
    given = [cell.strip() for cell in header]
    for text, count in Counter(given).items():
        if count > 1 and names.name_key(text) in names.STANDARD - {"label"}:
            raise AfieldError(f"{name} has {count} columns called {text!r}. Rename all but one.")
    columns: dict[str, str] = {}
    for place, text in enumerate(given[:width] + [""] * (width - len(given)), 1):
        column = text or f"column_{place}"
        while column in columns:
            column += f"_{place}"
        columns[column] = text or column
    return columns


def _data_start(rows: Rows, place: int) -> int:
    """Return where the data begins: surveys put questions, ids or units under the header."""
    header, start = rows[place], place + 1
    data = rows[start + _MAX_EXTRA_HEADERS :]
    numeric = [
        column
        for column in range(len(header))
        if (below := _cells_in(data, column)) and all(map(_is_numeric, below))
    ]
    end = start
    for number, row in enumerate(rows[start : start + _MAX_EXTRA_HEADERS], start + 1):
        cells = {column: row[column] for column in numeric if filled(row[column:][:1])}
        if any(_is_numeric(cell) for cell in cells.values()):
            break
        # Words where there should be numbers; but not "n/a" in each of them.
        worded = {cell.lower() for cell in cells.values()} - _NO_NUMBER
        echoes = any(cell == header[column] for column, cell in cells.items())
        # No id and no date, and a word that its column of classes never has.
        is_subheading = len(numeric) > 1 and not cells and True in _name_votes(row, data)
        if len(worded) > 1 or echoes or is_subheading or any(map(_SUBHEADING.fullmatch, row)):
            end = number
    return end


def _unfamiliar_header(rows: Rows, name: str, prose: bool) -> int | None:
    """Judge the first full row by how it differs from the rows under it."""
    usual = _usual_width(rows)
    place = next((i for i, row in enumerate(rows) if not _is_title(row, usual)), None)
    if place is None:
        return None
    first = rows[place]
    # pandas numbers columns that have no names, and gives its index none.
    numbered = list(first) == [str(column) for column in range(max(2, len(first)))]
    index = [row[0] for row in rows[place:] if row][:3]
    if numbered or index == ["", "0", "1"]:
        return place
    votes = _name_votes(first, rows[_data_start(rows, place) :])
    like_names = all(map(_could_be_name, first))
    as_header = True in votes or (like_names and False not in votes and not prose)
    as_data = False in votes or not (like_names or votes.count(True) > 1)
    if not as_header or (False in votes and not like_names):
        return None
    if True in votes and not as_data:
        return place
    raise AfieldError(
        f"The first row of {name} ({listing(first)}) could be a header or data. If it is a "
        "header, name the text column with `text=`; if not, pass `no_header=True`."
    )


def _count_title_rows(rows: Rows) -> int:
    """With no header, only an empty row below tells a title from an input that has no label."""
    usual = _usual_width(rows)
    top = takewhile(lambda row: usual > 1 and _is_title(row, usual), rows[:_MAX_TITLE_ROWS])
    return max((place for place, row in enumerate(top, 1) if not filled(row)), default=0)


def _usual_width(rows: Rows) -> int:
    widths = Counter(filter(None, map(filled, rows)))
    return max(widths, key=widths.__getitem__, default=1)


def _is_title(row: Sequence[str], usual_width: int) -> bool:
    """Whether a row is empty or a lone cell above a wider table. An index may have no name."""
    return not filled(row) or (filled(row) == 1 < usual_width and bool(row[0].strip()))


def _cells_in(rows: Rows, column: int) -> list[str]:
    return [row[column] for row in rows if column < len(row) and row[column].strip()]


def _name_votes(row: Sequence[str], data: Rows) -> list[bool | None]:
    return [
        _is_name(cell, _cells_in(data, place)) for place, cell in enumerate(row) if cell.strip()
    ]


def _is_name(cell: str, below: list[str]) -> bool | None:
    """Whether a cell is the name of its column; None where the column does not tell."""
    counts = Counter(map(label_key, below))
    if _is_numeric(cell) or label_key(cell) in counts:
        return False
    if below and all(map(_is_numeric, counts)):
        return True
    # Where every value comes again, one that never does is not a value.
    return True if below and min(counts.values()) > 1 and _could_be_name(cell) else None


def _is_numeric(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _could_be_name(cell: str) -> bool:
    return len(cell.split()) <= 2 and len(cell) <= 40 and not set(cell) & set(".,!?。，")  # noqa: RUF001
