"""pandas and Polars frames, and Hugging Face datasets."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from afield.errors import AfieldError, require_extra
from afield.io.formats.header import column_names
from afield.io.formats.json_tables import exact_series
from afield.io.formats.table import Style, Table
from afield.io.names import ALL_SPLITS, unused_name
from afield.io.options import ReadOptions, splits_error


def object_table(source: Any, options: ReadOptions) -> Table:
    """Open a frame or a dataset, without importing the library that made it."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(source).__mro__}
    if "datasets" in libraries:
        return _dataset_table(source, "the dataset", options)
    headings = {}
    if "pandas" in libraries and hasattr(source, "columns"):
        headings = column_names(list(map(str, source.columns)), source.shape[1], "the frame")
        source = _from_pandas(source, list(headings))
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if not isinstance(source, pl.DataFrame):
        raise AfieldError(
            f"Cannot read a {type(source).__name__}. Give a path, a list of paths, a pandas or "
            "Polars frame, or a Hugging Face dataset."
        )
    return Table("the frame", source.iter_slices, keeps_values=True, style=Style(headings=headings))


def is_saved_dataset(folder: Path) -> bool:
    """Whether `save_to_disk` wrote this folder."""
    return (folder / "dataset_dict.json").is_file() or (
        (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
    )


def hub_table(name: str, options: ReadOptions) -> Table:
    """Open a Hugging Face dataset by its id or its saved folder."""
    local = Path(name).is_dir()
    subject = f"Reading {name}" if local else f"There is no file {name}. Reading it"
    require_extra("datasets", f"{subject} as a Hugging Face dataset")
    datasets = importlib.import_module("datasets")
    try:
        dataset = datasets.load_from_disk(name) if local else datasets.load_dataset(name)
    except Exception as error:  # The hub client, the network and each format have their own.
        raise AfieldError(
            f"{name} is neither a file nor a Hugging Face dataset that can be loaded ({error}). "
            "Check the name and the connection."
        ) from None
    return _dataset_table(dataset, name, options)


def _dataset_table(dataset: Any, name: str, options: ReadOptions) -> Table:
    splits = [dataset]
    if is_split := isinstance(dataset, dict):
        split = options.split or (next(iter(dataset)) if len(dataset) == 1 else None)
        if split not in (*dataset, ALL_SPLITS):
            raise splits_error(name, dataset)
        splits = [dataset[split]] if split in dataset else list(dataset.values())
    class_names = {
        column: dict(enumerate(feature.names))
        for column, feature in (splits[0].features or {}).items()
        if hasattr(feature, "names")
    }

    def frames(size: int) -> Iterator[pl.DataFrame]:
        for batch in (batch for rows in splits for batch in rows.with_format("arrow").iter(size)):
            frame = pl.DataFrame(batch)
            # A class number with no name, usually -1, is a withheld label.
            yield frame.with_columns(
                frame[column].replace_strict(names, default=None, return_dtype=pl.String)
                for column, names in class_names.items()
            )

    return Table(name, frames, keeps_values=True, is_split=is_split)


def _from_pandas(frame: Any, header: list[str]) -> pl.DataFrame:
    """The levels of its index follow the columns, unless they only count the rows."""
    columns = {name: frame.iloc[:, place] for place, name in enumerate(header)}
    if any(frame.index.names) or frame.index.tolist() != list(range(len(frame))):
        for level, name in enumerate(frame.index.names):
            column = unused_name(str(name or "index"), columns)
            columns[column] = frame.index.get_level_values(level)
    return pl.DataFrame({name: _pandas_column(column) for name, column in columns.items()})


def _pandas_column(column: Any) -> pl.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy(), nan_to_null=True)
    values = [
        None if missing else value.item() if isinstance(value, np.generic) else value
        for value, missing in zip(column.tolist(), column.isna().tolist(), strict=True)
    ]
    if values and all(isinstance(value, np.ndarray) for value in values):
        return pl.Series(values)
    series = exact_series([v.tolist() if isinstance(v, np.ndarray) else v for v in values])
    return pl.Series(values, dtype=pl.Object) if series is None else series
