"""Find a set by its name: in the table, in `AFIELD_DATA`, or among earlier downloads."""

import difflib
import os
import re
from contextlib import suppress
from pathlib import Path

from afield.io.cache_folder import cache_folder
from afield.research.datasets.catalog import BENCHMARKS
from afield.research.datasets.facts import Benchmark, Shelf


def is_benchmark(name: str) -> bool:
    """Whether this is a known benchmark, or a set in `AFIELD_DATA`."""
    return find_benchmark(name) is not None or own_copy(name) is not None


def close_name(name: str) -> str | None:
    """Return the set that a mistyped name may mean."""
    names = [*(benchmark.name for benchmark in BENCHMARKS), *_on_shelves("text", "images")]
    spellings = {_key(known): known for known in names}
    close = difflib.get_close_matches(_key(name), spellings, n=1, cutoff=0.8)
    return spellings[close[0]] if close else None


def find_benchmark(name: str) -> Benchmark | None:
    """Return the facts of a known benchmark."""
    return next((known for known in BENCHMARKS if _key(known.name) == _key(name)), None)


def own_copy(name: str) -> Path | None:
    """Return the set's place in `AFIELD_DATA`, if it has one."""
    benchmark = find_benchmark(name)
    # Only its own shelf counts: `images/amazon` is not the reviews.
    copies = _on_shelves(benchmark.shelf) if benchmark else _on_shelves("text", "images")
    alike = (path for stored, path in copies.items() if _key(stored) == _key(name))
    return copies.get(name) or next(alike, None)


def data_folder() -> Path | None:
    """Return `AFIELD_DATA`, if it is set."""
    folder = os.environ.get("AFIELD_DATA")
    return Path(os.path.expanduser(folder)) if folder else None  # noqa: PTH111 (never raises)


def place_in(folder: Path, benchmark: Benchmark) -> Path:
    """Return where a set lies in a folder that is laid out as `AFIELD_DATA` is."""
    return folder / benchmark.shelf / (benchmark.name + ".parquet" * (benchmark.shelf == "text"))


def downloaded_path(benchmark: Benchmark) -> Path:
    """Return where a finished download lies."""
    return place_in(cache_folder() / "benchmarks", benchmark)


def archive_folder() -> Path:
    """Return where users put the publishers' files that they fetched by hand."""
    return cache_folder() / "benchmarks" / "archives"


def incoming_folder(benchmark: Benchmark) -> Path:
    """Return where the files of an unfinished download wait."""
    return cache_folder() / "benchmarks" / "incoming" / benchmark.name


def mended_folder() -> Path:
    """Return where the readable copies of cut-off images lie."""
    return cache_folder() / "benchmarks" / "mended"


def make_in_cache(folder: Path) -> None:
    """Create a folder of the cache, which as a whole is private to the user."""
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)


def _key(name: str) -> str:
    return re.sub("[-_]", "", name.casefold())


def _on_shelves(*shelves: Shelf) -> dict[str, Path]:
    found: dict[str, Path] = {}
    if (folder := data_folder()) is not None:
        for shelf in shelves:
            with suppress(OSError):  # It need not have both.
                for path in sorted((folder / shelf).iterdir()):
                    if shelf == "text" and path.suffix == ".parquet" and path.is_file():
                        found.setdefault(path.stem, path)
                    elif shelf == "images" and path.is_dir():
                        found.setdefault(path.name, path)
    return found
