"""Open a named set as a table, with a note where it is not the published set."""

import logging
from dataclasses import replace
from pathlib import Path

import polars as pl

from afield.io.formats.table import Table
from afield.io.labels import label_key
from afield.io.options import ReadOptions
from afield.research.datasets.download import download
from afield.research.datasets.facts import Benchmark
from afield.research.datasets.mending import whole_jpeg
from afield.research.datasets.places import downloaded_path, find_benchmark, own_copy
from afield.research.datasets.stored import outline, stored_table

logger = logging.getLogger(__name__)


def benchmark_table(name: str, options: ReadOptions) -> Table | None:
    """Open a set by its name, downloading it if need be. None if no set has that name."""
    benchmark, path = find_benchmark(name), own_copy(name)
    if benchmark is None:
        return None if path is None else stored_table(path, options)
    remarks = []
    if path is None:
        path = downloaded_path(benchmark)
        if not path.exists():
            download(benchmark)
        remarks.append(benchmark.download_note)
    table = stored_table(path, options)
    if benchmark.has_cut_jpegs:
        table = _with_whole_jpegs(table)
    if _asks_for_another_split(benchmark, options):
        return table
    # With --split, an image folder's table is of one domain only.
    whole = outline(stored_table(path, replace(options, split=None)) if options.split else table)
    main = benchmark.main_split(whole)
    if main.height < whole.height:
        table = replace(table, default_split=benchmark.split)
    remarks.append(_size_remark(main.height, benchmark.rows))
    if any(remarks):
        table = replace(table, note=f"{benchmark.name}: {'; '.join(filter(None, remarks))}")
        logger.warning("%s", table.note)
    return table


def _asks_for_another_split(benchmark: Benchmark, options: ReadOptions) -> bool:
    """Whether the rows wanted are others than those that the counts and the notes describe."""
    if benchmark.split is None or options.split is None:
        return False
    return label_key(options.split) != benchmark.split


def _size_remark(rows: int, published: int) -> str | None:
    if rows < published:
        return f"a subset, {rows:,} of {published:,} rows"
    return f"{rows:,} rows, where the published set has {published:,}" if rows > published else None


def _with_whole_jpegs(table: Table) -> Table:
    frame = outline(table)
    paths = pl.Series([str(whole_jpeg(Path(path))) for path in frame["path"]])
    return replace(table, frames=frame.with_columns(path=paths).iter_slices)
