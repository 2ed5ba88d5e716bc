"""Find a set by its name, and read it: `text/NAME.parquet` or `images/NAME/domain/class/`."""

import difflib
import os
import re
from contextlib import suppress
from pathlib import Path

import polars as pl

from afield.io.cache_folder import cache_folder
from afield.io.formats.folders import folder_table
from afield.io.formats.parquet import parquet_table
from afield.io.formats.table import Table
from afield.io.options import ReadOptions
from afield.research.datasets.catalog import BENCHMARKS, Benchmark, Modality


def is_benchmark(name: str) -> bool:
    """Whether this is a known benchmark, or a set in `AFIELD_DATA`."""
    return find_benchmark(name) is not None or local_copy(name) is not None


def close_name(name: str) -> str | None:
    """Return the set that a mistyped name may mean."""
    names = [*(benchmark.name for benchmark in BENCHMARKS), *_local_sets("text", "images")]
    spellings = {_key(known): known for known in names}
    close = difflib.get_close_matches(_key(name), spellings, n=1, cutoff=0.8)
    return spellings[close[0]] if close else None


def find_benchmark(name: str) -> Benchmark | None:
    """Return the facts of a known benchmark."""
    return next((known for known in BENCHMARKS if _key(known.name) == _key(name)), None)


def local_copy(name: str) -> Path | None:
    """Return the set's place in `AFIELD_DATA`, if it has one."""
    benchmark = find_benchmark(name)
    # Only its own modality counts: `images/amazon` is not the reviews.
    copies = _local_sets(benchmark.modality) if benchmark else _local_sets("text", "images")
    alike = (path for stored, path in copies.items() if _key(stored) == _key(name))
    return copies.get(name) or next(alike, None)


def data_folder() -> Path | None:
    """Return `AFIELD_DATA`, if it is set."""
    folder = os.environ.get("AFIELD_DATA")
    return Path(os.path.expanduser(folder)) if folder else None  # noqa: PTH111 (never raises)


def place_in(folder: Path, benchmark: Benchmark) -> Path:
    """Return where a set lies in such a folder as `AFIELD_DATA`."""
    return (
        folder / benchmark.modality / (benchmark.name + ".parquet" * (benchmark.modality == "text"))
    )


def downloads() -> Path:
    """Return the cache's folder for benchmarks, which is laid out as `AFIELD_DATA` is."""
    return cache_folder() / "benchmarks"


def make_in_cache(folder: Path) -> None:
    """Create a folder of the cache, which as a whole is private to the user."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)


def _key(name: str) -> str:
    return re.sub("[-_]", "", name.casefold())


def _local_sets(*modalities: Modality) -> dict[str, Path]:
    found: dict[str, Path] = {}
    if (folder := data_folder()) is not None:
        for modality in modalities:
            with suppress(OSError):  # It need not have both.
                for path in sorted((folder / modality).iterdir()):
                    if modality == "text" and path.suffix == ".parquet" and path.is_file():
                        found.setdefault(path.stem, path)
                    elif modality == "images" and path.is_dir():
                        found.setdefault(path.name, path)
    return found


_METADATA = ("path", "image", "domain", "label", "split")


def stored_table(path: Path, options: ReadOptions) -> Table:
    """Open either layout."""
    return folder_table(path, options) if path.is_dir() else parquet_table(path, str(path))


def metadata(table: Table) -> pl.DataFrame:
    """Return all rows, without their texts."""
    frames = [
        frame.select([name for name in frame.columns if name in _METADATA] or frame.columns[:1])
        for frame in table.frames(2**15)
    ]
    return pl.concat(frames) if frames else pl.DataFrame(schema=_METADATA)
