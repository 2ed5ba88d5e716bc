"""Folders of images or of text files: `domain/class/file`, `class/file`, or bare files."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from afield.errors import AfieldError, listing
from afield.io.formats.table import Table
from afield.io.formats.text_file import TextFile
from afield.io.images import FORMAT_NAMES, IMAGE_SUFFIXES
from afield.io.names import ALL_SPLITS, SPLITS
from afield.io.options import ReadOptions, splits_error

logger = logging.getLogger(__name__)

Parts = tuple[str, ...]  # a path below the folder

TEXT_SUFFIXES = frozenset({".htm", ".html", ".md", ".txt"})
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}
_OTHER_IMAGE_SUFFIXES = {".cr2", ".dcm", ".dng", ".jxl", ".nef"}
_LEVELS = ("domain", "label")
_TEXTS_PER_STRAY_IMAGE = 10  # Text files also accompany images, as captions or boxes.


def folder_table(folder: Path, options: ReadOptions, name: Path | None = None) -> Table:
    """List a folder's images or texts, in the order of their paths, with what the paths say.

    `name` stands for the folder in messages and in the column `path`, if it is a temporary copy.
    """
    name = name or folder
    if options.split is not None and options.split != ALL_SPLITS:
        if not (folder / options.split).is_dir():
            raise AfieldError(f"{name} has no folder {options.split!r}. Check `split=`.")
        folder, name = folder / options.split, name / options.split
    files, are_images = _inputs(folder, name)
    columns = {
        "path": [str(name.joinpath(*parts)) for parts in files],
        "image" if are_images else "text": [str(folder.joinpath(*parts)) for parts in files],
    }
    try:
        frame = pl.DataFrame(columns | _levels(name, files, options))
    except UnicodeError:
        raise AfieldError(f"{name} has a file name that is not UTF-8. Rename it.") from None

    def with_texts(size: int) -> Iterator[pl.DataFrame]:
        for rows in frame.iter_slices(size):
            texts = (TextFile(Path(f), shown).read() for shown, f in rows["path", "text"].rows())
            yield rows.with_columns(text=pl.Series(texts, dtype=pl.String))

    frames = frame.iter_slices if are_images else with_texts
    return Table(str(name), frames, is_split=True, hidden=(*_LEVELS, "image"))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the system's, and none of the user's data."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def visible_files(folder: Path) -> dict[Parts, str]:
    """Return the files below a folder in order, each with its suffix in lower case."""
    return {parts: Path(parts[-1]).suffix.lower() for parts in sorted(_walk(folder, (), set()))}


def _inputs(folder: Path, name: Path) -> tuple[list[Parts], bool]:
    files = visible_files(folder)
    if others := [parts[-1] for parts in files if files[parts] in _OTHER_IMAGE_SUFFIXES]:
        logger.warning("%s: skipped %s. Convert them to JPEG or PNG.", name, listing(others, 3))
    images = [parts for parts in files if files[parts] in IMAGE_SUFFIXES]
    texts = [parts for parts in files if files[parts] in TEXT_SUFFIXES]
    # A lone README beside some tables is no data set.
    if len(texts) > max(_TEXTS_PER_STRAY_IMAGE * len(images), (len(files) - len(texts)) / 2):
        return texts, False
    if images:
        return images, True
    raise AfieldError(
        f"{name} holds neither text files nor {FORMAT_NAMES} images. For tables, give the files "
        "themselves."
    )


def _walk(folder: Path, parts: Parts, ancestors: set[Path]) -> Iterator[Parts]:
    """Follow links, but not in circles."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*parts, entry.name), ancestors | {real})
        else:
            yield (*parts, entry.name)


def _levels(name: Path, files: list[Parts], options: ReadOptions) -> dict[str, list[str | None]]:
    """Return the columns that the folders above the files stand for."""
    tops = {parts[0] for parts in files if len(parts) > 1}
    if tops and set(map(str.lower, tops)) <= SPLITS:
        if len(tops) > 1 and options.split is None and options.purpose != "predict":
            raise splits_error(name, tops)
        files = [parts[1:] or parts for parts in files]
    depth = Counter(len(parts) - 1 for parts in files).most_common(1)[0][0]
    usual = next("/".join(parts) for parts in files if len(parts) == depth + 1)
    strays = ["/".join(parts) for parts in files if len(parts) != depth + 1]
    if depth > len(_LEVELS) or len(strays) > max(1, len(files) / 10):
        if options.purpose == "predict":
            return {}
        raise AfieldError(
            f"{name} has files such as {listing([usual, *strays[:1]])}. Arrange them all as "
            "domain/class/file or all as class/file, or choose a top folder with `split=`."
        )
    if strays and depth:
        logger.warning("%s: no class for %s, unlike %r.", name, listing(strays, 3), usual)
    return {
        level: [parts[place] if len(parts) == depth + 1 else None for parts in files]
        for place, level in enumerate(_LEVELS[len(_LEVELS) - depth :])
    }
