"""Get a benchmark from its official place, else from a hub copy: whole, or not at all."""

import logging
import os
import shutil
from pathlib import Path

import polars as pl

from afield.errors import AfieldError
from afield.io.options import ReadOptions
from afield.io.output.atomic import replacing
from afield.research.datasets import places
from afield.research.datasets.archives import ARCHIVE_SUFFIXES, unpack
from afield.research.datasets.facts import Benchmark, HubCopy, Official
from afield.research.datasets.stored import outline, stored_table
from afield.research.datasets.transfer import TransferError, fetch, hub_files

logger = logging.getLogger(__name__)

# What reading a file raises when it is not laid out as expected.
_OTHER_LAYOUT = (
    AttributeError,
    FileNotFoundError,
    LookupError,
    TypeError,
    ValueError,
    pl.exceptions.PolarsError,
)
_LAYOUTS = {
    "text": "with the columns text, label and domain (and text_pair, for pairs)",
    "images": "as domain/class/file",
}


def download(benchmark: Benchmark) -> None:
    """Put a checked copy in the cache, or say how to get one by hand."""
    from filelock import FileLock

    if (folder := places.data_folder()) is not None and not folder.is_dir():
        raise AfieldError(
            f"AFIELD_DATA is {folder}, which is not a folder. Correct it, or unset it to download "
            f"{benchmark.name}."
        )
    target, incoming = places.downloaded_path(benchmark), places.incoming_folder(benchmark)
    try:
        for needed in (target.parent, incoming.parent, places.archive_folder()):
            places.make_in_cache(needed)
        with FileLock(incoming.with_suffix(".lock")):  # Another process waits, and finds it done.
            if not target.exists():
                _try_routes(benchmark, target, incoming)
            shutil.rmtree(incoming, ignore_errors=True)
    except OSError as error:
        raise AfieldError(
            f"{benchmark.name} cannot be stored in {target.parent} ({error.strerror or error}). "
            "Free some space, or name another folder with AFIELD_CACHE."
        ) from None


def _try_routes(benchmark: Benchmark, target: Path, incoming: Path) -> None:
    failures = []
    for route in (benchmark.official, benchmark.hub):
        if route is None:
            continue
        folder = incoming / ("hub" if isinstance(route, HubCopy) else "official")
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with replacing(target) as temporary:
                _make(benchmark, route, folder, temporary)
            return
        except AfieldError as error:
            if not isinstance(error, TransferError):  # What came is bad, so it cannot be resumed.
                shutil.rmtree(folder)
            source = route.repository if isinstance(route, HubCopy) else "The official files"
            cause = str(error).replace(f"{folder}{os.sep}", "").rstrip(".")
            failures.append(f"{source}: {cause}.")
    raise AfieldError(_advice(benchmark, failures))


def _make(benchmark: Benchmark, route: Official | HubCopy, folder: Path, temporary: Path) -> None:
    most_bytes = int(benchmark.most_gigabytes * 1e9)
    if isinstance(route, Official):
        # Beside `temporary`, so that what a killed run leaves is cleared away with it.
        folder = _unpacked(route, folder, temporary.with_name("unpacked"), most_bytes)
    else:
        for name, address in hub_files(route.repository, route.files).items():
            fetch(address, folder / name, most_bytes)
    try:
        route.prepare(folder, temporary, benchmark)
        benchmark.check(outline(stored_table(temporary, ReadOptions())))
    except _OTHER_LAYOUT as error:
        cause = str(error).partition("\n")[0].replace(str(temporary.parent), "...")
        if not isinstance(error, AfieldError):
            cause = f"{type(error).__name__}: {cause[:200]}"
        raise AfieldError(f"not the published set ({cause})") from error


def _unpacked(route: Official, incoming: Path, work: Path, most_bytes: int) -> Path:
    """Fetch the publisher's files, except those that the user did, and unpack them in `work`."""
    files = []
    for name, address in route.files.items():
        if (file := places.archive_folder() / name).is_file():
            logger.info("Using %s.", file)
        else:
            fetch(address, file := incoming / name, most_bytes)
        files.append(file)
    work.mkdir()
    for file in files:
        if file.name.endswith(ARCHIVE_SUFFIXES):
            unpack(file, work, route.members, most_bytes)
        else:
            shutil.copy(file, work)
    return work


def _advice(benchmark: Benchmark, failures: list[str]) -> str:
    folder = places.data_folder()
    place = places.place_in(folder or Path("$AFIELD_DATA"), benchmark)
    return "\n".join(
        [
            f"{benchmark.name} is not on this machine, and could not be downloaded.",
            *(f"  {failure}" for failure in failures),
            f"Its home is {benchmark.home}",
            f"Get these files by hand, put them in {places.archive_folder()} and run again:",
            *(f"  {name} from {address}" for name, address in benchmark.official.files.items()),
            f"Or {'' if folder else 'set AFIELD_DATA to a folder and '}put a prepared copy at "
            f"{place}, {_LAYOUTS[benchmark.shelf]}.",
        ]
    )
