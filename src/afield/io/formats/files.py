"""Open a file, a zip or standard input, in whatever format it has."""

import atexit
import gzip
import logging
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from afield.errors import AfieldError, listing
from afield.io.formats.delimited import FASTTEXT_LABEL, delimited_table, fasttext_table
from afield.io.formats.folders import (
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    folder_table,
    is_hidden,
    suffix_of,
    walk,
)
from afield.io.formats.json_tables import json_table
from afield.io.formats.parquet import parquet_table
from afield.io.formats.table import Table
from afield.io.formats.text_file import TextFile
from afield.io.formats.unpacked import unpack_to_cache
from afield.io.images import IMAGE_SUFFIXES
from afield.io.limits import check_unpacked
from afield.io.names import split_word
from afield.io.options import ReadOptions

logger = logging.getLogger(__name__)

_DISK_BLOCK = 4096  # what even an empty file may take
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_FASTTEXT_START = re.compile(r"__label__[^\s,]+ ")
_OTHER_FORMATS = (b"\xd0\xcf\x11\xe0", b"%PDF-", b"ARROW1", b"\x93NUMPY", b"\xfd7zXZ", b"\x80\x04")


def file_table(path: Path | None, options: ReadOptions, cleanup: ExitStack) -> Table:
    """Open a table or a zip; None is standard input. Copies last as long as `cleanup`."""
    name = "standard input" if path is None else str(path)
    if path is not None and path.is_file():
        return _open_file(path, name, path, options, cleanup)
    pipe = sys.stdin.buffer if path is None else cleanup.enter_context(path.open("rb"))
    copy = _copied(pipe, name, cleanup)
    table = _open_file(copy, name, copy, options, cleanup)
    return replace(table, folder=Path()) if table.folder == copy.parent else table


def _open_file(
    file: Path, name: str, packed: Path, options: ReadOptions, cleanup: ExitStack
) -> Table:
    """`packed` is the user's own file, whose size bounds what may be unpacked."""
    path = file
    if _first_bytes(file).startswith(b"\x1f\x8b"):
        with gzip.open(file) as stream:
            path = _copied(stream, name, cleanup, packed)
    if _first_bytes(path).startswith(b"PK\x03\x04"):
        with _open_zip(path, name, packed) as archive:
            if "[Content_Types].xml" not in archive.namelist() and file == packed:
                return _zip_table(archive, name, packed, options, cleanup)
    return replace(_open_format(path, name, options), folder=file.parent)


def _open_format(path: Path, name: str, options: ReadOptions) -> Table:
    start, suffix = _first_bytes(path), suffix_of((name,))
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
    is_fasttext = (FASTTEXT_LABEL.search if prose else _FASTTEXT_START.match)(opening)
    if is_fasttext and options.delimiter is None:
        return fasttext_table(file)
    return delimited_table(file, options, prose=prose)


@contextmanager
def _open_zip(path: Path, name: str, packed: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip or a workbook, which must not unpack to too much."""
    try:
        # macOS and Linux write names in UTF-8 without saying so.
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            sizes = (max(member.file_size, _DISK_BLOCK) for member in archive.infolist())
            check_unpacked(sum(sizes), packed, name)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise AfieldError(
            f"{name} is a damaged zip or workbook, or one that afield cannot unpack ({error}). "
            "Copy it again, or unpack it and give what it holds."
        ) from None


def _zip_table(
    archive: zipfile.ZipFile, name: str, packed: Path, options: ReadOptions, cleanup: ExitStack
) -> Table:
    """Open what a zip holds: its one table, which may name images there, or its folders."""
    folder, shown = _unpacked(archive, name, cleanup), Path(name)
    tops = [entry for entry in folder.iterdir() if not is_hidden(entry.name)]
    if len(tops) == 1 and tops[0].is_dir() and tops[0].name != options.split:
        folder, shown = tops[0], shown / tops[0].name  # the folder that was zipped
    files = sorted(walk(folder))
    images = [parts for parts in files if suffix_of(parts) in IMAGE_SUFFIXES]
    texts = [parts for parts in files if suffix_of(parts) in TEXT_SUFFIXES and len(parts) > 1]
    tables = [parts for parts in files if suffix_of(parts) in TABLE_SUFFIXES]
    if not images and len(files) == 1:
        tables = files
    inputs = images or (texts if len(texts) > 2 * len(tables) else [])
    classes = {parts[-2] for parts in inputs if len(parts) > 1 and not split_word(parts[-2])}
    if not tables or len(classes) > 1:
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


def _unpacked(archive: zipfile.ZipFile, name: str, cleanup: ExitStack) -> Path:
    """The paths of images are used after the source is closed, and in tables of labels."""
    members = [tuple(member.split("/")) for member in archive.namelist()]
    has_images = any(suffix_of(parts) in IMAGE_SUFFIXES for parts in members)
    if has_images:
        try:
            return unpack_to_cache(archive)
        except OSError as error:
            logger.warning(
                "%s cannot be unpacked in the cache folder (%s), so labels for its images will "
                "not last. To label them, unpack it yourself.",
                *(name, error.strerror),
            )
    folder = Path(tempfile.mkdtemp(prefix="afield-"))
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    (atexit.register if has_images else cleanup.callback)(remove)
    archive.extractall(folder)
    return folder


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _copied(stream: Any, name: str, cleanup: ExitStack, packed: Path | None = None) -> Path:
    """Copy a pipe, or the stream that unpacks `packed`, so that it can be read again."""
    copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="afield-"))) / "table"
    try:
        with copy.open("wb") as file:
            while block := stream.read(2**20):
                if packed:
                    check_unpacked(file.tell() + len(block), packed, name)
                file.write(block)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise AfieldError(f"{name} is a damaged gzip file ({error}). Copy it again.") from None
    return copy
