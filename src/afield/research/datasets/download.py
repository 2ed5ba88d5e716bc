"""Get a benchmark from its official place, else from a hub copy: whole, or not at all."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from afield.errors import AfieldError
from afield.io.atomic import replacing
from afield.io.options import ReadOptions
from afield.research.datasets import converters, locations
from afield.research.datasets.catalog import Benchmark, HubCopy, Official

_DAMAGED = (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_OTHER_LAYOUT = (AttributeError, FileNotFoundError, LookupError, TypeError, ValueError)
_LAYOUTS = {
    "text": "with the columns text, label and domain (and text_pair, for pairs)",
    "images": "as domain/class/file",
}


class _NetworkError(AfieldError):
    """The network or the server failed. The files that have come are sound."""


def download(benchmark: Benchmark) -> None:
    """Put a checked copy in the cache, or say how to get one by hand."""
    if (folder := locations.data_folder()) is not None and not folder.is_dir():
        raise AfieldError(
            f"AFIELD_DATA is {folder}, which is not a folder. Correct it, or unset it to download "
            f"{benchmark.name}."
        )
    home = locations.downloads()
    target, incoming = locations.place_in(home, benchmark), home / "incoming" / benchmark.name
    try:
        for needed in (target.parent, incoming.parent, home / "archives"):
            locations.make_in_cache(needed)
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
    routes: list[Official | HubCopy | None] = [benchmark.official, benchmark.hub]
    for route in filter(None, routes):
        folder = incoming / type(route).__name__
        try:
            with replacing(target) as temporary:
                _convert(benchmark, route, folder, temporary)
            return
        except AfieldError as error:
            if not isinstance(error, _NetworkError):
                shutil.rmtree(folder, ignore_errors=True)
            source = route.repository if isinstance(route, HubCopy) else "The official files"
            failures.append(f"{source}: {str(error).rstrip('.')}.")
    raise AfieldError(_advice(benchmark, failures))


def _convert(benchmark: Benchmark, route: Official | HubCopy, folder: Path, target: Path) -> None:
    if isinstance(route, HubCopy):
        files = _from_hub(route, folder)
    else:
        # Beside the temporary `target`, so that what a killed run leaves is cleared away with it.
        (work := target.with_name("unpacked")).mkdir()
        limit = benchmark.max_gigabytes * 1e9
        for file in [_fetch(*each, folder, limit) for each in route.files.items()]:
            _unpack(file, work, route.members, limit)
        files = work / route.root
    try:
        getattr(converters, route.prepare)(files, target, benchmark)
        benchmark.check(locations.metadata(locations.stored_table(target, ReadOptions())))
    except (*_OTHER_LAYOUT, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0].replace(str(target.parent), "...")
        raise AfieldError(f"not the published set ({cause:.200})") from error


def _from_hub(route: HubCopy, folder: Path) -> Path:
    from huggingface_hub import snapshot_download

    with _network():
        copy = snapshot_download(
            route.repository,
            repo_type="dataset",
            allow_patterns=list(route.files),
            cache_dir=folder,
            token=False,
        )
    return Path(copy, route.files[0]).parent


def _fetch(name: str, address: str, folder: Path, limit: float) -> Path:
    """One of the publisher's files, unless the user has fetched it by hand."""
    import pooch
    from huggingface_hub import constants

    def check(response: Any, **_: Any) -> None:
        if response.status_code == 200 and "html" in response.headers.get("Content-Type", ""):
            raise AfieldError(f"a web page came for {name}; its host may have a download quota")
        if int(response.headers.get("Content-Length", 0)) > limit:
            raise AfieldError(f"{name} is larger than {limit / 1e9:g} GB")

    if (by_hand := locations.downloads() / "archives" / name).is_file():
        return by_hand
    if constants.HF_HUB_OFFLINE:
        raise _NetworkError("HF_HUB_OFFLINE is set, which forbids downloads")
    files = pooch.Pooch(folder, "", registry={name: None}, urls={name: address})
    downloader = pooch.HTTPDownloader(True, chunk_size=2**20, hooks={"response": check})
    with _network():
        return Path(files.fetch(name, downloader=downloader))


@contextmanager
def _network() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each client has errors of its own.
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's
        raise _NetworkError(f"no file came ({error!s:.200})".replace("\n", " ")) from None


def _unpack(file: Path, folder: Path, pattern: str, limit: float) -> None:
    """Pooch's own unpacking bounds no size, and on Python 3.11 no path."""
    total = 0

    def wanted(name: str, size: int) -> bool:
        nonlocal total
        converters.inside(folder, name)
        if (total := total + size + 4096) > limit:  # an empty file takes room too
            raise AfieldError(f"{file.name} unpacks to over {limit / 1e9:g} GB")
        return fnmatchcase(name, pattern)

    try:
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as zipped:
                members = [m for m in zipped.infolist() if wanted(m.filename, m.file_size)]
                zipped.extractall(folder, members)
        elif ".tar" in file.suffixes:
            with tarfile.open(file) as tar:
                tar.extraction_filter = getattr(tarfile, "data_filter", None)  # from 3.11.4
                tar.extractall(folder, (m for m in tar if wanted(m.name, m.size) and m.isfile()))
                while tar.fileobj and (rest := tar.fileobj.read(2**20)):  # up to the checksum
                    wanted("", len(rest))
        else:
            shutil.copy(file, folder)
    except (*_DAMAGED, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's; a decompressor's has no number
        raise AfieldError(f"{file.name} is damaged") from None


def _advice(benchmark: Benchmark, failures: list[str]) -> str:
    folder, archives = locations.data_folder(), locations.downloads() / "archives"
    place = locations.place_in(folder or Path("$AFIELD_DATA"), benchmark)
    return "\n".join(
        [
            f"{benchmark.name} is not on this machine, and could not be downloaded.",
            *(f"  {failure}" for failure in failures),
            f"Its home is {benchmark.home}",
            f"Get these files by hand, put them in {archives} and run again:",
            *(f"  {name} from {address}" for name, address in benchmark.official.files.items()),
            f"Or {'' if folder else 'set AFIELD_DATA to a folder and '}put a prepared copy at "
            f"{place}, {_LAYOUTS[benchmark.modality]}.",
        ]
    )
