"""Keep an output from replacing somebody's labels."""

from contextlib import ExitStack, suppress
from pathlib import Path

from afield.data import names
from afield.data.formats.files import file_table
from afield.data.formats.table import SAMPLE_ROWS
from afield.data.options import ReadOptions
from afield.data.reading.cells import label_texts
from afield.errors import AfieldError

_WRITTEN_BY_US = ({"prediction", "confidence"}, {names.FEATURES_BY})


def check_spares_labels(output: str, options: ReadOptions) -> None:
    """Refuse to replace a table with labels, unless `predict` or `embed` wrote it."""
    label_names = {"label", "category", *names.LABEL}
    label_names |= {
        names.name_key(n) for n in (options.label, options.remembered.get("label")) if n
    }
    labelled = []
    with ExitStack() as cleanup, suppress(AfieldError, OSError, StopIteration):  # no table
        if Path(output).is_file():
            rows = next(file_table(Path(output), ReadOptions(), cleanup).frames(SAMPLE_ROWS))
            columns = {names.name_key(column.name): column for column in rows}
            if not any(ours <= columns.keys() for ours in _WRITTEN_BY_US):
                labelled = [columns[key] for key in label_names & columns.keys()]
    if any(any(label_texts(column)) for column in labelled):
        raise AfieldError(
            f"{output} holds labels, which would be lost. Give another name with -o, or remove it."
        )
