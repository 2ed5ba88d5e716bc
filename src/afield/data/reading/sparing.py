"""Keep an output from replacing somebody's labels."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from afield.data import names
from afield.data.formats.files import file_table
from afield.data.formats.table import SAMPLE_ROWS
from afield.data.options import ReadOptions
from afield.data.reading.cells import label_texts
from afield.errors import AfieldError

_PREDICTIONS = {"prediction", "confidence"}
_OTHER_OUTPUTS = ({names.FEATURES_BY}, {"macro_f1", "selection_score"})


def check_spares_labels(
    output: str | os.PathLike[str],
    options: ReadOptions,
    copied: Iterable[str] = (),
    *,
    option: str = "-o",
) -> None:
    """Refuse to replace a table with labels. Earlier predictions may hold the `copied` columns."""
    told = filter(None, (options.label, options.remembered.get("label")))
    label_names = {"label", "category", *names.LABEL, *map(names.name_key, told)}
    columns = {}
    with ExitStack() as cleanup, suppress(AfieldError, OSError, StopIteration):  # no table
        if Path(output).is_file():
            rows = next(file_table(Path(output), ReadOptions(), cleanup).frames(SAMPLE_ROWS))
            columns = {names.name_key(column.name): column for column in rows}
    if any(ours <= columns.keys() for ours in _OTHER_OUTPUTS):
        return
    if columns.keys() >= _PREDICTIONS:
        label_names -= set(map(names.name_key, copied))
    if any(any(label_texts(columns[key])) for key in label_names & columns.keys()):
        raise AfieldError(
            f"{output} holds labels, which would be lost. Give another name with {option}, or "
            "remove it."
        )
