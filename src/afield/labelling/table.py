"""Write one label into the user's table, and leave every other cell as it is."""

import csv
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from afield.classifier import Classifier
from afield.deploy.batch.reading import reading_for_labels
from afield.deploy.batch.sampling import inputs_of
from afield.errors import AfieldError
from afield.io.atomic import check_writable, replacing
from afield.io.cache_folder import cache_folder
from afield.io.formats.delimited import find_delimiter
from afield.io.formats.files import file_table
from afield.io.formats.table import SAMPLE_ROWS
from afield.io.formats.text_file import TextFile
from afield.io.formats.unpacked import lasting_path
from afield.io.inputs import Inputs, is_missing
from afield.io.label_format import list_items, listed_format
from afield.io.labels import label_key, label_text
from afield.io.names import name_key
from afield.io.options import ReadOptions
from afield.io.output.tables import csv_text
from afield.io.reading import Source
from afield.io.reading.parts import Part

_Labels = frozenset[str] | None  # of one row; None if it has not been labelled

_UNFIT_FOR_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class _Delimited:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        lines = list(TextFile(path, str(path)).lines()) if _has_content(path) else []
        usual = "\t" if path.suffix.lower() == ".tsv" else ","
        self._delimiter = find_delimiter(lines[:SAMPLE_ROWS], options) if lines else usual
        self.rows: list[list[Any]] = list(csv.reader(lines, delimiter=self._delimiter))

    def put(self, row: int, column: int, value: Any) -> None:
        self.rows += [[] for _ in range(row + 1 - len(self.rows))]
        self.rows[row] += [""] * (column + 1 - len(self.rows[row]))
        # Through the table writer, which guards what a spreadsheet would run.
        _, guarded = csv.reader(io.StringIO(csv_text(pl.DataFrame({"cell": [value]})), newline=""))
        self.rows[row][column] = "".join(guarded)

    def save(self, path: Path) -> None:
        width = max(map(len, self.rows))
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark.
            rows = (row + [""] * (width - len(row)) if row else row for row in self.rows)
            csv.writer(file, delimiter=self._delimiter).writerows(rows)


class _Workbook:
    def __init__(self, path: Path, columns: set[str]) -> None:
        import openpyxl

        known = _has_content(path)
        self._book = openpyxl.load_workbook(path, rich_text=True) if known else openpyxl.Workbook()
        shown = [sheet for sheet in self._book.worksheets if sheet.sheet_state == "visible"]
        sheets = {sheet: list(map(list, sheet.values)) for sheet in shown}
        self._sheet = max(sheets, key=lambda sheet: _header(sheets[sheet], columns) is not None)
        self.rows: list[list[Any]] = sheets[self._sheet]

    def put(self, row: int, column: int, value: Any) -> None:
        cell: Any = self._sheet.cell(row + 1, column + 1)
        cell.value = None
        if isinstance(value, str):
            cell.value = _UNFIT_FOR_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", value)
            cell.data_type = "s"  # never a formula
        elif value is not None:
            cell.value = value

    def save(self, path: Path) -> None:
        self._book.save(path)


@dataclass(frozen=True)
class _Contents:
    """A table as `predict` reads it."""

    columns: dict[str, str]  # by role
    rows: dict[int, tuple[int, _Labels]]  # by row number, the content hash and the labels
    names_in_one_column: bool = True  # the only form of labels that the page can write


class LabelsFile:
    """A CSV file or a workbook, read anew for each change, so that others may edit it between."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions, data: list[str]) -> None:
        self.path, self._options = Path(path), options
        if self.path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
            raise AfieldError(f"The page saves labels as .csv, .tsv or .xlsx, not as {path}.")
        check_writable(path, data)
        self._last_read: tuple[bytes, _Contents] = (b"", _Contents({}, {}))
        self._check_form()

    @classmethod
    def for_model(
        cls, path: str, model: Classifier, reading: ReadOptions, data: list[str]
    ) -> "LabelsFile":
        """The table, read as `LabelTable.read` would."""
        return cls(path, reading_for_labels(model, reading), data)

    def has_labels(self) -> bool:
        """Whether any row has a label."""
        return any(labels is not None for _, labels in self._read(self.path).rows.values())

    def write(self, row: Inputs, label: str | None, further: dict[str, Any]) -> None:
        """Set or clear the label of one input. A new row also gets the `further` cells."""
        with self._locked():
            numbers = list(self._labels_of(row))
            values = {"label": label} if numbers else self._new_row(row, label, further)
            self._save(row, numbers, values)

    def take_back(self, row: Inputs, label: str) -> None:
        """Clear the label of one input, unless someone has changed or removed it since."""
        with self._locked():
            found, given = self._labels_of(row), _comparable(label)
            if numbers := [number for number, labels in found.items() if labels == given]:
                self._save(row, numbers, {"label": None})

    def _labels_of(self, row: Inputs) -> dict[int, _Labels]:
        """By number, those of the table's rows that hold this input."""
        wanted, rows = int(row.content_hashes()[0]), self._read(self.path).rows
        return {number: labels for number, (key, labels) in rows.items() if key == wanted}

    def _save(self, row: Inputs, numbers: list[int], values: dict[str, Any]) -> None:
        before = self._read(self.path)
        written = (int(row.content_hashes()[0]), _comparable(values["label"]))
        with replacing(self.path) as temporary:
            numbers = self._edit(before.columns, numbers, values, temporary)
            if self._read(temporary).rows != before.rows | dict.fromkeys(numbers, written):
                raise AfieldError(
                    f"{self.path} would not read back as it should: its inputs or labels are "
                    "formulas, or a cell cannot hold this row or label. Paste them as values, or "
                    "skip the row."
                )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        name = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()
        try:
            with FileLock(cache_folder() / "locks" / name):
                self._check_closed()
                self._check_form()
                yield
        except OSError as error:
            raise AfieldError(
                f"{self.path} cannot be written ({error.strerror}). Close any program that has it "
                "open, check the free space, and answer again."
            ) from None

    def _check_form(self) -> None:
        if not self._read(self.path).names_in_one_column:
            raise AfieldError(
                f"{self.path} has its labels in several columns or as lists of 0 and 1, which the "
                "page cannot write. Keep it, and name a new table after it with another `labels=`."
            )

    def _check_closed(self) -> None:
        """A spreadsheet would later save its own copy over the new answers."""
        for name in (f"~${self.path.name}", f".~lock.{self.path.name}#"):
            if self.path.with_name(name).exists():
                raise AfieldError(
                    f"{self.path} is open in a spreadsheet. Close it there, and answer again. If "
                    f"it is closed, delete the file {name}."
                )

    def _new_row(self, row: Inputs, label: str | None, further: dict[str, Any]) -> dict[str, Any]:
        item, folder = row.items[0], self.path.absolute().parent
        if row.kind == "image":  # A relative path survives a move of the whole folder.
            image = lasting_path(item)
            item = (image.relative_to(folder) if folder in image.parents else image).as_posix()
        names = ("image",) if row.kind == "image" else ("text", "text_pair")
        parts = item if row.kind == "pair" else [item]
        texts = (part.encode(errors="replace").decode() for part in parts)
        return {**further, "label": label, **dict(zip(names, texts, strict=False))}

    def _edit(
        self, columns: dict[str, str], numbers: list[int], values: dict[str, Any], output: Path
    ) -> list[int]:
        """Put the values into these rows, or else into a new one. Return the rows' numbers."""
        names = {role: name_key(columns.get(role, role)) for role in values}
        known = set(map(name_key, columns.values())) or set(names.values())
        is_workbook = self.path.suffix.lower() == ".xlsx"
        grid = _Workbook(self.path, known) if is_workbook else _Delimited(self.path, self._options)
        filled = [place for place, row in enumerate(grid.rows) if any(map(label_text, row))]
        top = _header(grid.rows, known) if filled else 0
        if top is None:
            raise AfieldError(f"{self.path} has no header. Add one, with the column 'label'.")
        header = [name_key(label_text(cell)) for cell in grid.rows[top]] if filled else []
        header += [""] * (max(map(len, grid.rows), default=0) - len(header)) * bool(filled)
        numbers = numbers or [max(filled, default=0) + 1 - top]
        for role, value in values.items():
            if names[role] not in header:
                grid.put(top, len(header), role)
                header.append(names[role])
            for number in numbers:
                grid.put(top + number, header.index(names[role]), value)
        grid.save(output)
        return numbers

    def _read(self, path: Path) -> _Contents:
        content = path.read_bytes() if path.exists() else b""
        if content != (last := self._last_read)[0]:
            self._last_read = last = (content, self._parse(path) if content else _Contents({}, {}))
        return last[1]

    def _parse(self, path: Path) -> _Contents:
        with ExitStack() as cleanup:
            # A new version lies in a temporary folder, but names its images from the table's.
            table = replace(file_table(path, self._options, cleanup), folder=self.path.parent)
            if not any(map(len, table.frames(1))):
                return _header_only(self._options.with_remembered(table.style.headings))
            part = Part(replace(table, name=str(self.path)), self._options)
            part.counts = part.survey()
            source = Source([part], [""], self._options)
            roles, rows = part.roles, dict[int, tuple[int, _Labels]]()
            for chunk in source.chunks():
                hashes = inputs_of(chunk.dataset, source.kind).content_hashes().tolist()
                labels = chunk.dataset.labels
                cells = [None] * len(hashes) if labels is None else labels.tolist()
                known = zip(hashes, map(_comparable, cells), strict=True)
                rows |= dict(zip(chunk.row_numbers.tolist(), known, strict=True))
        columns = {"image" if roles.kind == "image" else "text": roles.inputs[0]}
        if roles.kind == "pair":
            columns["text_pair"] = roles.inputs[-1]
        named = {"label": next(iter(roles.labels), None), "domain": roles.domain}
        columns |= {role: name for role, name in named.items() if name}
        listed = listed_format(part.counts.labels, roles.labels)
        return _Contents(columns, rows, listed is None or listed.form == "lists")


def _header_only(options: ReadOptions) -> _Contents:
    """With no row to guess from, the columns are those that the model knows by name."""
    named = {"text": options.text_columns, "label": options.label_columns}
    columns = {role: names[0] for role, names in named.items() if names}
    others = {"text_pair": options.text_pair, "image": options.image, "domain": options.domain}
    columns |= {role: name for role, name in others.items() if name}
    return _Contents(columns, {}, len(options.label_columns) <= 1)


def _comparable(cell: Any) -> _Labels:
    """The same for a cell and for what is read from it, whose spelling other rows may sway."""
    if is_missing(cell):
        return None
    items = cell if isinstance(cell, list) else list_items(label_text(cell))
    labels = [cell] if items is None else items
    return frozenset(label_key(label).rstrip(".,") for label in labels)


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _header(rows: list[list[Any]], columns: set[str]) -> int | None:
    """The first row that names the most of these columns, if any names one."""
    counts = [len(columns & {name_key(label_text(cell)) for cell in row}) for row in rows]
    return counts.index(max(counts)) if any(counts) else None
