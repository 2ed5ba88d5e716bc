"""From what the user gives to a source: each item is opened by its format, then checked."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from afield.errors import AfieldError
from afield.io.dataset import Dataset
from afield.io.formats.files import file_table
from afield.io.formats.folders import folder_table
from afield.io.formats.frames import hub_table, is_saved_dataset, object_table
from afield.io.formats.parquet import with_shards
from afield.io.formats.table import Table
from afield.io.images import IMAGE_SUFFIXES
from afield.io.inputs import EmbeddedFeatures
from afield.io.options import Purpose, ReadOptions
from afield.io.reading.parts import Part
from afield.io.reading.source import Source

_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
_FILE_NAME = re.compile(r".*\.[A-Za-z]{2,7}")


@contextmanager
def open_source(source: Any, options: ReadOptions | None = None) -> Iterator[Source]:
    """Open anything that `afield.read` takes, and check all its rows, in flat memory."""
    options = options or ReadOptions()
    items = with_shards(source if isinstance(source, list | tuple) else [source])
    if not items:
        raise AfieldError("There is nothing to read. Give at least one file or folder.")
    if all(map(_is_image_file, items)):  # such as *.jpg, which is one domain
        items = [_image_table(items)]
    with ExitStack() as cleanup:
        try:
            parts = [Part(_open_table(item, options, cleanup), options) for item in items]
            for part in parts:
                part.counts = part.survey()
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


def _image_table(files: Sequence[Any]) -> Table:
    paths = pl.DataFrame({"path": [str(_path(file)) for file in files]})
    return Table(str(files[0]), paths.iter_slices)


def _is_model(folder: Path) -> bool:
    return (folder / "model.json").is_file() and any(folder.glob("*.safetensors"))


def _open_table(item: Any, options: ReadOptions, cleanup: ExitStack) -> Table:
    if isinstance(item, Table):
        return item
    if not isinstance(item, str | os.PathLike):
        return object_table(item, options)
    if str(item) == "-":
        return file_table(None, options, cleanup)
    path = _path(item)
    if not path.exists() or _is_model(path):  # After `fit amazon -o amazon`, the name is both.
        return _named_table(item, options)
    if is_saved_dataset(path):
        return hub_table(str(path), options)
    if path.is_dir():
        return folder_table(path, options)
    if _is_image_file(path):
        return _image_table([path])
    return file_table(path, options, cleanup)


def _named_table(item: str | os.PathLike[str], options: ReadOptions) -> Table:
    """Open what is no file of data: a hub id or a benchmark's name."""
    from afield.research import datasets as benchmarks

    if _could_be_hub_id(item):
        return hub_table(str(item), options)
    remedy = "Check the path."
    if isinstance(item, str):  # A `Path` is always a path.
        if table := benchmarks.benchmark_table(item, options):
            return table
        if close := benchmarks.close_name(item):
            remedy = f"Check the path, or did you mean the benchmark {close!r}?"
    if _is_model(_path(item)):
        raise AfieldError(f"{item} is a model, not data. Give a table or a folder of inputs.")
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


def read(
    source: Any,
    *,
    text: str | Sequence[str] | None = None,
    text_pair: str | None = None,
    image: str | None = None,
    image_folder: str | os.PathLike[str] | None = None,
    label: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    domain: str | None = None,
    where: Mapping[str, Any] | None = None,
    delimiter: str | None = None,
    no_header: bool = False,
    sheet: str | int | None = None,
    split: str | None = None,
    purpose: Purpose = "any",
) -> Dataset:
    """Read a table, a folder of images or texts, or a benchmark, keeping every row in place.

    Args:
        source: A path, "-" for standard input, a list of paths (each a domain), a benchmark's
            name, a pandas or Polars frame, or a Hugging Face dataset or its id.
        text: The text column, or several to join. A column goes by its name, its number from 1,
            or a path into nested values, such as "data.text".
        text_pair: The column with the second text of a pair.
        image: The column of images, or of their paths or ids.
        image_folder: Where those images are, if not in or near the table's folder.
        label: The label column; or several, each of 0 and 1 or each with a label.
        label_separator: What joins several labels in a cell, or "none" if a cell is one class.
        domain: The domain column.
        where: By column, the value that a row must have to be read, or a list of such values.
        delimiter: The character between columns, "tab", or "none" for one text a line.
        no_header: The first row is data.
        sheet: A workbook's sheet, by name or number from 1.
        split: A dataset's split, a value of the column `split`, or a folder's top folder.
            "all" reads every split; with several, only the purpose "predict" does so unasked.
        purpose: "fit" refuses a source with no labels. "predict" accepts any label column, and
            ignores one that holds scores, which "any" refuses.

    Raises:
        AfieldError: The source is unreadable or ambiguous.

    """
    keywords: dict[str, Any] = dict(locals())
    return read_with(keywords.pop("source"), ReadOptions(**keywords))


def read_with(source: Any, options: ReadOptions) -> Dataset:
    """`read`, with its keywords in one object."""
    inputs: Any = []
    labels, domains, start = [], [], 0
    with open_source(source, options) as opened:
        for rows in (chunk.dataset for chunk in opened.chunks()):
            if start == 0 and isinstance(rows.inputs, np.ndarray):
                # Filled in place: joining the chunks would need twice the memory.
                matrix = np.empty((opened.rows, rows.inputs.shape[1]), dtype=np.float32)
                inputs = EmbeddedFeatures.of(matrix, opened.features_by)
            inputs[start : start + len(rows)] = rows.inputs
            start += len(rows)
            labels.append(rows.labels)
            domains.append(rows.domains)
    return Dataset(
        inputs,
        _joined(labels),
        _joined(domains),
        opened.features_by,
        opened.note,
        opened.role_columns,
        opened.label_format,
    )


def _joined(pieces: list[NDArray[Any] | None]) -> NDArray[Any] | None:
    present = [piece for piece in pieces if piece is not None]
    return np.concatenate(present) if present else None
