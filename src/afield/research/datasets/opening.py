"""Open a named set as a table, with a note where it is not the published set."""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from afield.io.atomic import replacing
from afield.io.formats.table import Table
from afield.io.images import BrokenImage, open_image
from afield.io.labels import label_key
from afield.io.options import ReadOptions
from afield.research.datasets import locations
from afield.research.datasets.download import download
from afield.research.datasets.locations import metadata, stored_table

log = logging.getLogger(__name__)

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"


def benchmark_table(name: str, options: ReadOptions) -> Table | None:
    """Open a set by its name, downloading it if need be. None if no set has that name."""
    benchmark, path = locations.find_benchmark(name), locations.local_copy(name)
    if benchmark is None:
        return None if path is None else stored_table(path, options)
    remarks = []
    if path is None:
        path = locations.place_in(locations.downloads(), benchmark)
        if not path.exists():
            download(benchmark)
        remarks.append(benchmark.download_note)
    table = stored_table(path, options)
    if benchmark.has_truncated_jpegs:
        table = _with_padded_jpegs(table)
    if benchmark.split and options.split and label_key(options.split) != benchmark.split:
        return table  # the counts and the notes describe other rows
    # With a split, an image folder's table is of one domain only.
    whole = metadata(stored_table(path, replace(options, split=None)) if options.split else table)
    main = benchmark.main_split(whole)
    if main.height < whole.height:
        table = replace(table, default_split=benchmark.split)
    remarks.append(_size_remark(main.height, benchmark.rows))
    if any(remarks):
        table = replace(table, note=f"{benchmark.name}: {'; '.join(filter(None, remarks))}")
        log.warning("%s", table.note)
    return table


def _size_remark(rows: int, published: int) -> str | None:
    if rows < published:
        return f"a subset, {rows:,} of {published:,} rows"
    return f"{rows:,} rows, where the published set has {published:,}" if rows > published else None


def _with_padded_jpegs(table: Table) -> Table:
    frame = metadata(table)
    paths = pl.Series([str(_padded_jpeg(Path(path))) for path in frame["image"]])
    return replace(table, frames=frame.with_columns(image=paths).iter_slices)


def _padded_jpeg(path: Path) -> Path:
    """Return `path`, or for a truncated JPEG a copy that decodes, grey where data is missing.

    DomainBed reads such files by a switch of Pillow's, which would hold for the whole process.
    """
    with suppress(OSError):  # The file is then reported like any other unreadable image.
        if (
            _lacks_end(path)
            and not _decodes(path)
            and _decodes(ended := path.read_bytes() + _JPEG_END)
        ):
            digest = hashlib.sha256(ended).hexdigest()[:16]
            copy = locations.downloads() / "mended" / digest / path.name
            if not copy.exists():
                locations.make_in_cache(copy.parent)
                with replacing(copy) as temporary:
                    temporary.write_bytes(ended)
            log.info("%s is cut off; the part that is there is used.", path)
            return copy
    return path


def _lacks_end(path: Path) -> bool:
    """Spare the decoding of thousands of sound files."""
    with path.open("rb", buffering=0) as file:
        if file.read(2) != _JPEG_START:
            return False
        file.seek(-2, os.SEEK_END)
        return file.read(2) != _JPEG_END


def _decodes(image: Path | bytes) -> bool:
    try:
        open_image(image, size=1)
    except BrokenImage:
        return False
    return True
