"""Stream any source in chunks of rows."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from numpy.typing import NDArray

from afield.data.dataset import Dataset
from afield.data.formats.files import file_table
from afield.data.formats.folders import folder_table
from afield.data.formats.frames import hub_table, is_saved_dataset, object_table
from afield.data.formats.parquet import with_shards
from afield.data.formats.table import Table
from afield.data.images import IMAGE_SUFFIXES
from afield.data.inputs import KIND_NAMES, Kind
from afield.data.labels import lookalikes, usual_spellings, why_not_classes
from afield.data.names import name_key
from afield.data.options import ReadOptions
from afield.data.reading import cells
from afield.data.reading.parts import Part
from afield.errors import AfieldError, listing

logger = logging.getLogger(__name__)

FEATURES_BY = "features_by"
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FILE_NAME = re.compile(r".*\.[A-Za-z]{2,7}")


@dataclass(frozen=True)
class Chunk:
    """Some rows of a source: as a model takes them, and as they were."""

    dataset: Dataset
    table: pl.DataFrame


class Source:
    """An opened and checked source.

    Attributes:
        kind: "text", "pair", "image" or "features".
        rows: How many rows there are.
        features_by: As in `Dataset`.
        note: Likewise.
        input_columns: The columns of a chunk's table that hold the inputs.
        standard_columns: Which of "label" and "domain" every row has from the column so called.

    """

    def __init__(self, parts: Sequence[Part], names: Sequence[str], options: ReadOptions) -> None:
        """`names` are the domains of parts that have no domain column."""
        _check_alike(parts)
        self._parts, self._names = parts, names
        self.kind: Kind = parts[0].roles.kind
        self.features_by = _features_by(parts) if self.kind == "features" else None
        self.note = "; ".join(filter(None, (part.table.note for part in parts))) or None
        self.rows = sum(part.rows for part in parts)
        self._columns = _common_names(parts)
        self.input_columns = list(
            dict.fromkeys(
                self._columns[part].get(c, c) for part in parts for c in part.roles.inputs
            )
        )
        self._schema = _common_schema(self._columns)
        found = {
            "label": {name_key(part.roles.label or "label") for part in parts},
            "domain": {name_key(part.roles.domain or "") for part in parts},
        }
        self.standard_columns = {role for role, keys in found.items() if keys == {role}}
        self._width = max((width for part in parts for width in part.widths), default=1)
        self._has_domains = len(parts) > 1 or parts[0].roles.domain is not None
        labelled = [part for part in parts if part.roles.label and _has_classes(part, options)]
        self._label_columns = {part: part.roles.label for part in labelled}
        self._labels = usual_spellings(sum((part.labels for part in labelled), Counter()))
        self._domains = usual_spellings(sum((part.domains for part in parts), Counter()))

    def chunks(self, size: int = 4096) -> Iterator[Chunk]:
        """Yield the rows in order, at most `size` at a time. Each call starts afresh."""
        for part, name in zip(self._parts, self._names, strict=True):
            for frame in part.frames(size):
                labels = domains = None
                if self._label_columns:
                    labels = _spelt(frame, self._label_columns.get(part), self._labels, part)
                if part.roles.domain is not None:
                    domains = _spelt(frame, part.roles.domain, self._domains, part)
                elif self._has_domains:
                    domains = cells.label_array([name] * frame.height)
                rows = Dataset(self._inputs(frame, part), labels, domains)
                yield Chunk(rows, self._shown(frame, part))

    def _inputs(self, frame: pl.DataFrame, part: Part) -> Any:
        if self.kind != "features":
            return cells.inputs_of(frame, part.roles, part.table)
        vectors = cells.vectors_of(frame[part.roles.inputs[0]], part.table.name)
        return cells.features_of(vectors, self._width)

    def _shown(self, frame: pl.DataFrame, part: Part) -> pl.DataFrame:
        empty = pl.repeat(None, frame.height, eager=True)
        own = {name: frame.get_column(column) for column, name in self._columns[part].items()}
        columns = {}
        for name, dtype in self._schema.items():
            column = own.get(name, empty)
            columns[name] = column if column.dtype == dtype else cells.flat(column).cast(dtype)
        return pl.DataFrame(columns)


@contextmanager
def open_source(
    source: Any, options: ReadOptions | None = None, *, hold: bool = False
) -> Iterator[Source]:
    """Open anything that `afield.read` takes, and check all its rows.

    Memory stays flat, unless `hold` keeps the texts so that they are parsed only once.
    """
    options = options or ReadOptions()
    items = with_shards(source if isinstance(source, list | tuple) else [source])
    if not items:
        raise AfieldError("There is nothing to read. Give at least one file or folder.")
    if all(map(_is_image_file, items)):  # such as *.jpg, which is one domain
        items = [Table.of(str(items[0]), pl.DataFrame({"path": [str(_path(i)) for i in items]}))]
    with ExitStack() as cleanup:
        try:
            parts = [
                Part(_open_table(item, options, cleanup), options, hold=hold) for item in items
            ]
        except OSError as error:
            name = str(error.filename or "The input")[:200]
            raise AfieldError(
                f"{name} cannot be read ({error.strerror or error}). Check the path and its "
                "permissions."
            ) from None
        yield Source(parts, domain_names(items), options)


def _path(item: Any) -> Path:
    return Path(os.path.expanduser(item))  # noqa: PTH111 (leaves an unknown ~name alone)


def _is_image_file(item: object) -> bool:
    named = isinstance(item, str | os.PathLike) and _path(item).suffix.lower() in IMAGE_SUFFIXES
    return named and os.path.isfile(_path(item))  # noqa: PTH113 (never raises)


def _open_table(item: Any, options: ReadOptions, cleanup: ExitStack) -> Table:
    if isinstance(item, Table):
        return item
    if not isinstance(item, str | os.PathLike):
        return object_table(item, options)
    if str(item) == "-":
        return file_table(None, options, cleanup)
    path = _path(item)
    if not path.exists():
        return _named_table(item, options)
    if is_saved_dataset(path):
        return hub_table(str(path), options)
    if path.is_dir():
        return folder_table(path, options)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Table.of(str(path), pl.DataFrame({"path": [str(path)]}))
    return file_table(path, options, cleanup)


def _named_table(item: str | os.PathLike[str], options: ReadOptions) -> Table:
    """Open what is no file: a hub id or a benchmark's name."""
    from afield.data import benchmarks  # Ordinary files do not wait for this.

    if _could_be_hub_id(item):
        return hub_table(str(item), options)
    remedy = "Check the path."
    if isinstance(item, str):  # A `Path` is always a path.
        if table := benchmarks.benchmark_table(item, options):
            return table
        if close := benchmarks.close_name(item):
            remedy = f"Check the path, or did you mean the benchmark {close!r}?"
    raise AfieldError(f"There is no file or folder {str(item)[:200]!r}. {remedy}")


def _could_be_hub_id(item: object) -> bool:
    """Keep a mistyped path off the network."""
    if not isinstance(item, str) or not _HUB_ID.fullmatch(item) or _FILE_NAME.fullmatch(item):
        return False
    return not Path(item).parent.exists()


def domain_names(items: Sequence[Any]) -> list[str]:
    """Name each item by as little of its path as tells it from the others."""
    if not all(isinstance(item, str | os.PathLike) for item in items):
        return [str(number) for number in range(1, len(items) + 1)]
    paths = [Path(item).absolute() for item in items]
    for names in (
        [p.name if p.is_dir() else Path(p.name.removesuffix(".gz")).stem for p in paths],
        [path.parent.name for path in paths],
    ):
        if len(set(names)) == len(names):
            return names
    return [str(item) for item in items]


def _features_by(parts: Sequence[Part]) -> str | None:
    firsts = (next(part.frames(1)) for part in parts if part.rows and FEATURES_BY in part.schema)
    ways = {str(first[FEATURES_BY][0]) for first in firsts}
    if len(ways) > 1:
        raise AfieldError(
            f"The files' features were made in different ways: {'; '.join(sorted(ways))}. "
            "Run embed with the same options on each."
        )
    return ways.pop() if ways else None


def _check_alike(parts: Sequence[Part]) -> None:
    first = parts[0]
    for part in parts:
        if part.roles.kind != first.roles.kind:
            raise AfieldError(
                f"{first.table.name} holds {KIND_NAMES[first.roles.kind]}, but {part.table.name} "
                f"holds {KIND_NAMES[part.roles.kind]}. Give one kind."
            )
        if part.widths != first.widths:
            raise AfieldError(
                f"The features of {first.table.name} and {part.table.name} differ in length. "
                "Compute both with one encoder."
            )


def _common_names(parts: Sequence[Part]) -> dict[Part, dict[str, str]]:
    """Give each part's columns their first spelling: `Text` in one file is `text` in another."""
    first: dict[str, str] = {}
    names = {}
    for part in parts:
        keys = Counter(map(name_key, part.schema))
        names[part] = {
            c: first.setdefault(name_key(c), c) if keys[name_key(c)] == 1 else c
            for c in part.schema
        }
    return names


def _common_schema(names: dict[Part, dict[str, str]]) -> dict[str, pl.DataType]:
    """Join the columns of all parts; one whose type differs between them becomes text."""
    schema: dict[str, pl.DataType] = {}
    for part, common in names.items():
        for column, dtype in part.schema.items():
            if schema.setdefault(common[column], dtype) != dtype:
                schema[common[column]] = pl.String()
    return schema


def _has_classes(part: Part, options: ReadOptions) -> bool:
    problem = why_not_classes(part.labels)
    if problem is None:
        if slips := lookalikes(part.labels):
            logger.warning(
                "%s: %s is a class apart from the same without its last character.",
                part.table.name,
                listing(slips, 3),
            )
        return True
    message = f"The column {part.roles.label!r} of {part.table.name} {problem}"
    if options.purpose != "predict":
        raise AfieldError(f"{message}, or name another column with --label.")
    logger.warning("%s. It is not used as labels.", message.rpartition(". ")[0])
    return False


def _spelt(
    frame: pl.DataFrame, column: str | None, spellings: dict[str, str], part: Part
) -> NDArray[Any]:
    """Return a label or domain column, with one spelling for each class of a file."""
    if column is None:
        return cells.label_array([None] * frame.height)
    texts = cells.label_texts(frame[column])
    if part.table.keeps_values:
        values = zip(cells.label_values(frame[column]), texts, strict=True)
        return cells.label_array([value if text else None for value, text in values])
    return cells.label_array([spellings.get(text, text) or None for text in texts])
