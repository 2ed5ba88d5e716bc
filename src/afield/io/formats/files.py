"""Open a file, a zip or standard input, in whatever format it has."""

import atexit
import gzip
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from afield.errors import AfieldError, listing
from afield.io.formats.delimited import FASTTEXT_LABEL, delimited_table, fasttext_table
from afield.io.formats.folders import folder_table, is_hidden, visible_files
from afield.io.formats.json_tables import json_table
from afield.io.formats.parquet import parquet_table
from afield.io.formats.table import Table
from afield.io.formats.text_file import TextFile
from afield.io.images import IMAGE_SUFFIXES
from afield.io.limits import check_unpacked
from afield.io.names import is_split
from afield.io.options import ReadOptions

_TABLE_SUFFIXES = {".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv", ".xlsx"}
_DISK_BLOCK = 4096  # what even an empty file may take
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_OTHER_FORMATS = (b"\xd0\xcf\x11\xe0", b"%PDF-", b"ARROW1", b"\x93NUMPY", b"\xfd7zXZ", b"\x80\x04")


def file_table(path: Path | None, options: ReadOptions, cleanup: ExitStack) -> Table:
    """Open a table or a zip; None is standard input. Copies last as long as `cleanup`."""
    name = "standard input" if path is None else str(path)
    if path is not None and path.is_file():
        return _open_file(path, name, path, options, cleanup)
    copy = _spool(path, cleanup)
    table = _open_file(copy, name, copy, options, cleanup)
    return replace(table, folder=Path()) if table.folder == copy.parent else table


def _open_file(
    file: Path, name: str, packed: Path, options: ReadOptions, cleanup: ExitStack
) -> Table:
    """`packed` is the user's own file, whose size bounds what may be unpacked."""
    path = file
    if _first_bytes(file).startswith(b"\x1f\x8b"):
        path = _gunzip(file, name, packed, cleanup)
    if _first_bytes(path).startswith(b"PK\x03\x04"):
        members = _zip_members(path, name, packed)
        if "[Content_Types].xml" not in members and file == packed:
            return _zip_table(path, name, packed, options, cleanup)
    return replace(_open_format(path, name, options), folder=file.parent)


def _open_format(path: Path, name: str, options: ReadOptions) -> Table:
    start, suffix = _first_bytes(path), _suffix(name)
    if start.startswith(b"PAR1\x15") or suffix == ".parquet":
        return parquet_table(path, name)
    if start.startswith(b"PK\x03\x04"):
        from afield.io.formats.workbook import workbook_table

        return workbook_table(path, name, options)
    if start.startswith(_OTHER_FORMATS):
        raise AfieldError(
            f"{name} is in a format that afield does not read. Save it as CSV, JSON Lines, "
            "Parquet or .xlsx with no password."
        )
    file, opening = TextFile(path, name), start.decode("ascii", "ignore").replace("\0", "")
    if suffix in {".json", ".jsonl", ".ndjson"}:
        return json_table(file, by_line=suffix != ".json" and not opening.startswith("["))
    prose = suffix not in {".csv", ".tsv"}
    if prose and _JSON_START.match(opening):
        return json_table(file, by_line=False)
    if prose and options.delimiter is None and FASTTEXT_LABEL.search(opening):
        return fasttext_table(file)
    return delimited_table(file, options, prose=prose)


def _zip_members(path: Path, name: str, packed: Path) -> list[str]:
    """Return the names in a zip or a workbook, which must not unpack to too much."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except zipfile.BadZipFile as error:
        raise AfieldError(
            f"{name} is a damaged zip or workbook ({error}). Copy it again."
        ) from None
    check_unpacked(sum(max(member.file_size, _DISK_BLOCK) for member in members), packed, name)
    return [member.filename for member in members]


def _zip_table(
    path: Path, name: str, packed: Path, options: ReadOptions, cleanup: ExitStack
) -> Table:
    """Open what a zip holds: its one table, which may name images there, or its folders."""
    folder, shown = Path(tempfile.mkdtemp(prefix="afield-")), Path(name)
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(remove)  # The paths of its images are used after the source is closed.
    try:
        shutil.unpack_archive(path, folder, "zip")
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AfieldError(
            f"{name} cannot be unpacked ({error}). Unpack it yourself, and give what it holds."
        ) from None
    tops = [entry for entry in folder.iterdir() if not is_hidden(entry.name)]
    if len(tops) == 1 and tops[0].is_dir() and tops[0].name != options.split:
        folder, shown = tops[0], shown / tops[0].name  # the folder that was zipped
    files = visible_files(folder)
    image_folders = {parts[-2:-1] for parts in files if files[parts] in IMAGE_SUFFIXES}
    if not image_folders:
        cleanup.callback(remove)
    tables = [parts for parts in files if _suffix(parts[-1]) in _TABLE_SUFFIXES]
    if len(files) == 1 and not image_folders:
        tables = list(files)
    if not tables or sum(not any(map(is_split, last)) for last in image_folders) > 1:
        return folder_table(folder, options, shown)
    chosen = [parts for parts in tables if parts[-1].partition(".")[0] == options.split]
    if len(chosen or tables) > 1:
        raise AfieldError(
            f"{name} holds the tables {listing(map('/'.join, tables))}. Name one, without its "
            "extension, with `split=`, or unpack them."
        )
    parts = (chosen or tables)[0]
    table = _open_file(
        folder.joinpath(*parts), str(shown.joinpath(*parts)), packed, options, cleanup
    )
    return replace(table, is_split=bool(chosen))


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _temporary_file(cleanup: ExitStack) -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="afield-"))) / "table"


def _spool(pipe: Path | None, cleanup: ExitStack) -> Path:
    """Copy what can be read only once."""
    copy = _temporary_file(cleanup)
    stream = sys.stdin.buffer if pipe is None else cleanup.enter_context(pipe.open("rb"))
    with copy.open("wb") as file:
        shutil.copyfileobj(stream, file)
    return copy


def _gunzip(path: Path, name: str, packed: Path, cleanup: ExitStack) -> Path:
    copy = _temporary_file(cleanup)
    try:
        with gzip.open(path) as stream, copy.open("wb") as file:
            while block := stream.read(2**20):
                check_unpacked(file.tell() + len(block), packed, name)
                file.write(block)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise AfieldError(f"{name} is a damaged gzip file ({error}). Copy it again.") from None
    return copy
