"""Read a whole source into memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.io.dataset import Dataset
from afield.io.inputs import EmbeddedFeatures
from afield.io.options import Purpose, ReadOptions
from afield.io.reading.opening import open_source
from afield.io.reading.source import Source


def read(
    source: Any,
    *,
    text: str | Sequence[str] | None = None,
    text_pair: str | None = None,
    image: str | None = None,
    label: str | None = None,
    domain: str | None = None,
    delimiter: str | None = None,
    no_header: bool = False,
    sheet: str | int | None = None,
    split: str | None = None,
    purpose: Purpose = "any",
) -> Dataset:
    """Read a table, an image folder or a named benchmark, keeping every row in its place.

    Args:
        source: A path, "-" for standard input, a list of paths (each a domain), a benchmark's
            name, a pandas or Polars frame, or a Hugging Face dataset or its id.
        text: The text column, or several to join. A column goes by its name or its number from 1.
        text_pair: The column with the second text of a pair.
        image: The column of images or their paths, which are relative to the table's folder.
        label: The label column.
        domain: The domain column.
        delimiter: The character between columns, "tab", or "none" for one text a line.
        no_header: The first row is data.
        sheet: A workbook's sheet, by name or number from 1.
        split: A dataset's split, a value of the column `split`, or an image folder's top folder.
        purpose: "fit" refuses a source with no labels. "predict" accepts any label column, and
            ignores one that holds scores or several labels a row, which "any" refuses.

    Raises:
        AfieldError: The source is unreadable or ambiguous.

    """
    options = ReadOptions(
        text=text,
        text_pair=text_pair,
        image=image,
        label=label,
        domain=domain,
        delimiter=delimiter,
        no_header=no_header,
        sheet=sheet,
        split=split,
        purpose=purpose,
    )
    return read_with(source, options)


def read_with(source: Any, options: ReadOptions) -> Dataset:
    """`read`, with its keywords in one object."""
    with open_source(source, options, hold=True) as opened:
        return _gather(opened)


def _gather(source: Source) -> Dataset:
    """Gather the chunks of an opened source."""
    inputs: Any = []
    labels, domains, start = [], [], 0
    for chunk in source.chunks():
        rows = chunk.dataset
        if start == 0 and isinstance(rows.inputs, np.ndarray):
            # Filled in place: joining the chunks would need twice the memory.
            inputs = np.empty((source.rows, rows.inputs.shape[1]), dtype=np.float32)
        inputs[start : start + len(rows)] = rows.inputs
        start += len(rows)
        labels.append(rows.labels)
        domains.append(rows.domains)
    if isinstance(inputs, np.ndarray):
        inputs = EmbeddedFeatures.of(inputs, source.features_by)
    return Dataset(
        inputs,
        _joined(labels),
        _joined(domains),
        source.features_by,
        source.note,
        source.role_columns,
    )


def _joined(pieces: list[NDArray[Any] | None]) -> NDArray[Any] | None:
    present = [piece for piece in pieces if piece is not None]
    return np.concatenate(present) if present else None
