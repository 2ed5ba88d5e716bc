"""Give the tables of several files one set of columns, so that the output is one table."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from afield.io.flat import flat
from afield.io.names import name_key
from afield.io.reading.parts import Part


class JoinedColumns:
    """The columns of all parts; one whose type differs between them becomes text."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._names = _common_names(parts)
        self._schema: dict[str, pl.DataType] = {}
        for part, common in self._names.items():
            for column, dtype in part.schema.items():
                if self._schema.setdefault(common[column], dtype) != dtype:
                    self._schema[common[column]] = pl.String()

    @property
    def names(self) -> list[str]:
        """In order."""
        return list(self._schema)

    def of(self, frame: pl.DataFrame, part: Part) -> pl.DataFrame:
        """Return some rows of one part in the columns of all."""
        empty = pl.repeat(None, frame.height, eager=True)
        own = {name: frame.get_column(column) for column, name in self._names[part].items()}
        columns = {}
        for name, dtype in self._schema.items():
            column = own.get(name, empty)
            columns[name] = column if column.dtype == dtype else flat(column).cast(dtype)
        return pl.DataFrame(columns)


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
