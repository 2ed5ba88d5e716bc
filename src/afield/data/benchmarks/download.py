"""Get a benchmark from its official place, else from a hub copy: whole, or not at all."""

import logging
from pathlib import Path

import polars as pl

from afield.data.benchmarks import places
from afield.data.benchmarks.archives import ARCHIVE_SUFFIXES, unpack
from afield.data.benchmarks.facts import Benchmark, HubCopy, Official
from afield.data.benchmarks.stored import outline, stored_table
from afield.data.benchmarks.transfer import fetch, hub_files
from afield.data.options import ReadOptions
from afield.data.output.atomic import replacing
from afield.errors import AfieldError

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
    if (folder := places.data_folder()) is not None and not folder.is_dir():
        logger.warning("AFIELD_DATA is %s, which is not a folder.", folder)
    target, failures = places.downloaded_path(benchmark), []
    for route in (benchmark.official, benchmark.hub):
        if route is None:
            continue
        try:
            places.make_in_cache(target.parent)
            places.make_in_cache(places.archive_folder())  # so that the advice can be followed
            with replacing(target) as temporary:
                _make(benchmark, route, temporary)
        except AfieldError as error:
            source = route.repository if isinstance(route, HubCopy) else "The official files"
            failures.append(f"{source}: {str(error).rstrip('.')}.")
        except OSError as error:
            if not target.exists():
                raise AfieldError(
                    f"{benchmark.name} cannot be stored in {target.parent} "
                    f"({error.strerror or error}). Free some space, or name another folder with "
                    "AFIELD_CACHE."
                ) from None
        if target.exists():  # perhaps from another process, which finished first
            return
    raise AfieldError(_advice(benchmark, failures))


def _make(benchmark: Benchmark, route: Official | HubCopy, temporary: Path) -> None:
    # Beside `temporary`, so that what a killed run leaves is cleared away with it.
    work = temporary.with_name("unpacked")
    work.mkdir()
    most_bytes = int(benchmark.most_gigabytes * 1e9)
    if isinstance(route, Official):
        _gather(route, work, most_bytes)
    else:
        for name, address in hub_files(route.repository, route.files).items():
            fetch(address, work / name, most_bytes)
    try:
        route.prepare(work, temporary, benchmark)
        benchmark.check(outline(stored_table(temporary, ReadOptions())))
    except _OTHER_LAYOUT as error:
        cause = str(error).partition("\n")[0].replace(str(temporary.parent), "...")
        if not isinstance(error, AfieldError):
            cause = f"{type(error).__name__}: {cause[:200]}"
        raise AfieldError(f"not the published set ({cause})") from error


def _gather(route: Official, work: Path, most_bytes: int) -> None:
    """Bring the publisher's files into `work`, unpacked."""
    for name, address in route.files.items():
        file = places.archive_folder() / name
        if by_hand := file.is_file():
            logger.info("Using %s.", file)
        else:
            file = work / name
            fetch(address, file, most_bytes)
        if name.endswith(ARCHIVE_SUFFIXES):
            unpack(file, work, route.members, most_bytes)
            (work / name).unlink(missing_ok=True)  # before the next takes more space
        elif by_hand:
            (work / name).write_bytes(file.read_bytes())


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
