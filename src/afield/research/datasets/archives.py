"""Unpack an archive that came from outside."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from typing import IO

from afield.errors import AfieldError
from afield.progress import progress_bar

ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tar.bz2")
_BYTES_PER_FILE = 4096  # so that empty files count towards the bound too
_DAMAGE = (EOFError, RuntimeError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile)

# A name, a size, and the contents; None for a folder, a link or a device.
_Member = tuple[str, int, IO[bytes] | None]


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
            for name, size, contents in entries(archive):
                file = inside(folder, name)
                if (total := total + size + _BYTES_PER_FILE) > most_bytes:
                    raise AfieldError(f"{archive.name} unpacks to over {most_bytes / 1e9:g} GB")
                if contents is not None and fnmatchcase(name, members):
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("wb") as copy:
                        shutil.copyfileobj(contents, copy)
                bar.update()
    except (*_DAMAGE, OSError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise  # the disk's; a decompressor's has no number
        cause = str(error).partition("\n")[0].rstrip(":")
        raise AfieldError(f"{archive} is damaged ({cause})") from None


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for member in opened.infolist():
            with opened.open(member) as contents:  # which gives no more than the declared size
                yield member.filename, member.file_size, None if member.is_dir() else contents


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        for member in opened:
            yield member.name, member.size, opened.extractfile(member) if member.isfile() else None
        # tarfile stops short of the compressor's checksum, the only one that covers the contents.
        while opened.fileobj is not None and (rest := opened.fileobj.read(2**20)):
            yield "", len(rest), None
