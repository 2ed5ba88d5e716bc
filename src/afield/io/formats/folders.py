"""Image folders: `domain/class/file`, `class/file`, or bare files."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from afield.errors import AfieldError, listing
from afield.io.formats.table import Table
from afield.io.images import IMAGE_SUFFIXES
from afield.io.names import ALL_SPLITS, SPLITS
from afield.io.options import ReadOptions, splits_error

logger = logging.getLogger(__name__)

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}
_OTHER_IMAGE_SUFFIXES = {".avif", ".cr2", ".dcm", ".dng", ".heic", ".heif", ".jxl", ".nef"}
_LEVELS = ("domain", "label")


def folder_table(folder: Path, options: ReadOptions) -> Table:
    """List a folder's images, in the order of their paths, with what the paths say of them."""
    if options.split not in (None, ALL_SPLITS):
        folder /= str(options.split)
        if not folder.is_dir():
            raise AfieldError(f"{folder.parent} has no folder {options.split!r}. Check `split=`.")
    images = _images(folder)
    columns: dict[str, list[str | None]] = {"path": [str(folder.joinpath(*p)) for p in images]}
    tops = {parts[0] for parts in images if len(parts) > 1}
    if tops and set(map(str.lower, tops)) <= SPLITS:
        if len(tops) > 1 and options.split is None and options.purpose != "predict":
            raise splits_error(folder, tops)
        images = [parts[1:] or parts for parts in images]
    depth = _layout_depth(folder, images, options)
    for place, level in enumerate(_LEVELS[len(_LEVELS) - depth :]):
        columns[level] = [parts[place] if len(parts) == depth + 1 else None for parts in images]
    try:
        frame = pl.DataFrame(columns)
    except UnicodeError:
        raise AfieldError(f"{folder} has a file name that is not UTF-8. Rename it.") from None
    return Table(str(folder), frame.iter_slices, is_split=True, hidden=_LEVELS)


def _images(folder: Path) -> list[tuple[str, ...]]:
    files = {parts: Path(parts[-1]).suffix.lower() for parts in _walk(folder, (), frozenset())}
    if others := [parts[-1] for parts in files if files[parts] in _OTHER_IMAGE_SUFFIXES]:
        logger.warning("%s: skipped %s. Convert them to JPEG or PNG.", folder, listing(others, 3))
    if images := sorted(parts for parts in files if files[parts] in IMAGE_SUFFIXES):
        return images
    raise AfieldError(
        f"{folder} holds no JPEG, PNG, WebP, TIFF, BMP or GIF images. For tables, give the files "
        "themselves."
    )


def _walk(
    folder: Path, parts: tuple[str, ...], ancestors: frozenset[Path]
) -> Iterator[tuple[str, ...]]:
    """Yield the visible files, following links but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*parts, entry.name), ancestors | {real})
        else:
            yield (*parts, entry.name)


def _layout_depth(folder: Path, images: list[tuple[str, ...]], options: ReadOptions) -> int:
    """Return how many folders stand above an image; 0 if they say nothing."""
    depth = Counter(len(parts) - 1 for parts in images).most_common(1)[0][0]
    usual = next("/".join(parts) for parts in images if len(parts) == depth + 1)
    strays = ["/".join(parts) for parts in images if len(parts) != depth + 1]
    if depth > len(_LEVELS) or len(strays) > max(1, len(images) / 10):
        if options.purpose == "predict":
            return 0
        raise AfieldError(
            f"{folder} has images such as {listing([usual, *strays[:1]])}. Arrange them all as "
            "domain/class/file or all as class/file, or choose a top folder with `split=`."
        )
    if strays and depth:
        logger.warning("%s: no class for %s, unlike %r.", folder, listing(strays, 3), usual)
    return depth
