"""Keep an output from replacing somebody's labels."""

import os
from contextlib import ExitStack, suppress
from pathlib import Path

from afield.errors import AfieldError
from afield.io import names
from afield.io.formats.files import file_table
from afield.io.formats.table import SAMPLE_ROWS, Table
from afield.io.options import ReadOptions
from afield.io.reading.cells import label_texts
from afield.io.reading.source import Source

_PREDICTIONS = {"prediction", "confidence"}
_OTHER_OUTPUTS = ({names.FEATURES_BY}, {"macro_f1", "selection_score"})


def check_spares_labels(
    output: str | os.PathLike[str],
    options: ReadOptions,
    source: Source | None = None,
    *,
    option: str = "-o",
) -> None:
    """Refuse to replace a table with labels. Earlier predictions may hold those of `source`."""
    told = filter(None, (options.label, options.remembered.get("label")))
    label_names = {"label", "category", *names.LABEL, *map(names.name_key, told)}
    columns = {}
    with ExitStack() as cleanup, suppress(AfieldError, OSError, StopIteration):  # no table
        if Path(output).is_file():
            table = file_table(Path(output), ReadOptions(), cleanup)
            rows = next(table.frames(SAMPLE_ROWS))
            columns = {names.name_key(column.name): column for column in rows}
            if source and columns.keys() >= _PREDICTIONS:
                label_names -= _copied(table, source)
    if any(ours <= columns.keys() for ours in _OTHER_OUTPUTS):
        return
    if any(any(label_texts(columns[key])) for key in label_names & columns.keys()):
        raise AfieldError(
            f"{output} holds labels, which would be lost. Give another name with {option}, or "
            "remove it."
        )


def _copied(predictions: Table, source: Source) -> set[str]:
    """The source's columns, but not one whose gaps someone has filled in the predictions."""
    typed_in = {
        key
        for key, labelled in source.labelled_rows.items()
        if not labelled or (labelled < source.rows and _gained(predictions, key, source))
    }
    return set(map(names.name_key, source.columns.names)) - typed_in


def _gained(predictions: Table, key: str, source: Source) -> bool:
    """Whether they have as many rows as the source, and more labels in this column."""
    rows = labelled = 0
    for frame in predictions.frames(SAMPLE_ROWS):
        rows += frame.height
        for column in frame:
            if names.name_key(column.name) == key:
                labelled += sum(map(bool, label_texts(column)))
    return rows == source.rows and labelled > source.labelled_rows[key]
