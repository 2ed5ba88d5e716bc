"""Open a file, or standard input, in whatever format it has."""

import gzip
import re
import shutil
import sys
import tempfile
import zlib
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from afield.errors import AfieldError
from afield.io.formats.delimited import delimited_table
from afield.io.formats.json_tables import json_table
from afield.io.formats.parquet import parquet_table
from afield.io.formats.table import Table
from afield.io.formats.text_file import TextFile
from afield.io.limits import check_unpacked
from afield.io.options import ReadOptions

_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')
_OTHER_FORMATS = (b"\xd0\xcf\x11\xe0", b"%PDF-", b"ARROW1", b"\x93NUMPY", b"\xfd7zXZ", b"\x80\x04")


def file_table(path: Path | None, options: ReadOptions, cleanup: ExitStack) -> Table:
    """Open a table; None is standard input. Temporary copies last as long as `cleanup`."""
    name = "standard input" if path is None else str(path)
    suffix = "" if path is None else Path(path.name.lower().removesuffix(".gz")).suffix
    plain = path if path is not None and path.is_file() else _spool(path, cleanup)
    if _first_bytes(plain).startswith(b"\x1f\x8b"):
        plain = _unpack(plain, name, cleanup)
    table = _open_format(plain, name, suffix, options)
    return replace(table, folder=path.parent) if path is not None and path.is_file() else table


def _open_format(path: Path, name: str, suffix: str, options: ReadOptions) -> Table:
    start = _first_bytes(path)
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
    file = TextFile(path, name)
    if suffix in {".json", ".jsonl", ".ndjson"}:
        return json_table(file, by_line=suffix != ".json" and not start.startswith(b"["))
    if suffix not in {".csv", ".tsv"} and _JSON_START.match(start.decode("ascii", "ignore")):
        return json_table(file, by_line=False)
    return delimited_table(file, options, prose=suffix not in {".csv", ".tsv"})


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


def _unpack(packed: Path, name: str, cleanup: ExitStack) -> Path:
    copy = _temporary_file(cleanup)
    try:
        with gzip.open(packed) as stream, copy.open("wb") as file:
            while block := stream.read(2**20):
                check_unpacked(file.tell() + len(block), packed, name)
                file.write(block)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise AfieldError(f"{name} is a damaged gzip file ({error}). Copy it again.") from None
    return copy
