"""Unpack an archive that came from outside."""

import gzip
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PureWindowsPath

from afield.errors import AfieldError
from afield.progress import progress_bar

ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tar.bz2")
_BYTES_PER_FILE = 4096  # so that empty files count towards the bound too
_DAMAGE = (EOFError, RuntimeError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)

# A name, a size, and what extracts it; None for a folder, a link or a device.
_Member = tuple[str, int, Callable[[], object] | None]


def inside(folder: Path, *names: str) -> Path:
    """Join names that came from outside, refusing any that lead out of `folder`."""
    for name in names:
        path = PureWindowsPath(name)  # which knows both separators, and drives
        if path.anchor or ".." in path.parts:
            raise AfieldError(f"the path {name[:100]!r} leads out of its folder")
    return folder.joinpath(*names)


def unpack(archive: Path, folder: Path, members: str, most_bytes: int) -> None:
    """Extract the plain files whose names match `members`."""
    entries = _zip_members if archive.suffix == ".zip" else _tar_members
    total = 0
    try:
        with progress_bar(f"Unpacking {archive.name}", None, "file") as bar:
            for name, size, extract in entries(archive, folder):
                inside(folder, name)
                if (total := total + size + _BYTES_PER_FILE) > most_bytes:
                    raise AfieldError(f"{archive.name} unpacks to over {most_bytes / 1e9:g} GB")
                if extract is not None and fnmatchcase(name, members):
                    extract()
                bar.update()
    except (*_DAMAGE, OSError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # the disk's; a decompressor's has no number
        cause = str(error).partition("\n")[0].rstrip(":")
        raise AfieldError(f"{archive} is damaged ({cause})".replace(f"{folder}/", "")) from None


def _zip_members(archive: Path, folder: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():  # It reads no more than the size that is declared.
            extract = partial(opened.extract, member, folder)
            yield member.filename, member.file_size, None if member.is_dir() else extract


def _tar_members(archive: Path, folder: Path) -> Iterator[_Member]:
    if not hasattr(tarfile, "data_filter"):
        raise AfieldError(f"unpacking {archive.name} safely needs Python 3.11.4 or later")
    with tarfile.open(archive) as opened:
        for member in opened:
            extract = partial(opened.extract, member, folder, filter="data")
            yield member.name, member.size, extract if member.isfile() else None
        # tarfile stops short of the compressor's checksum, the only one that covers the contents.
        while opened.fileobj is not None and (rest := opened.fileobj.read(2**20)):
            yield "", len(rest), None
