"""Read a set in the stored layout: `text/NAME.parquet` or `images/NAME/domain/class/file`."""

from pathlib import Path

import polars as pl

from afield.io.formats.folders import folder_table
from afield.io.formats.parquet import parquet_table
from afield.io.formats.table import Table
from afield.io.options import ReadOptions

_OUTLINE = ("path", "domain", "label", "split")


def stored_table(path: Path, options: ReadOptions) -> Table:
    """Open either layout."""
    return folder_table(path, options) if path.is_dir() else parquet_table(path, str(path))


def outline(table: Table) -> pl.DataFrame:
    """Return all rows, without their texts."""
    frames = [
        frame.select([name for name in frame.columns if name in _OUTLINE] or frame.columns[:1])
        for frame in table.frames(2**15)
    ]
    return pl.concat(frames) if frames else pl.DataFrame(schema=_OUTLINE)
