"""Folders of images or of text files: `domain/class/file`, `class/file`, or bare files."""

import logging
import math
import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from afield.errors import AfieldError, listing
from afield.io.formats.table import Table
from afield.io.formats.text_file import TextFile
from afield.io.images import FORMAT_NAMES, IMAGE_SUFFIXES
from afield.io.limits import MAX_TEXT_CHARACTERS
from afield.io.names import ALL_SPLITS, split_word
from afield.io.options import ReadOptions

logger = logging.getLogger(__name__)

Parts = tuple[str, ...]  # a path below the folder

TABLE_SUFFIXES = frozenset({".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv", ".xlsx"})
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
    top = None if options.split == ALL_SPLITS else options.split
    if is_split := bool(top and (folder / top).is_dir()):
        folder, name = folder / str(top), name / str(top)
    files, are_images = _inputs(folder, name)
    levels = _levels(name, files, options)
    if top and not is_split and "split" not in levels:
        raise AfieldError(f"{name} has no folder {top!r}. Check `split=`.")
    columns = {
        "path": [str(name.joinpath(*parts)) for parts in files],
        "image" if are_images else "text": [str(folder.joinpath(*parts)) for parts in files],
    }
    try:
        frame = pl.DataFrame(columns | levels)
    except UnicodeError:
        raise AfieldError(f"{name} has a file name that is not UTF-8. Rename it.") from None

    def with_texts(size: int) -> Iterator[pl.DataFrame]:
        for rows in frame.iter_slices(size):
            texts = (_text_of(TextFile(Path(f), shown)) for shown, f in rows["path", "text"].rows())
            yield rows.with_columns(text=pl.Series(texts, dtype=pl.String))

    frames = frame.iter_slices if are_images else with_texts
    return Table(str(name), frames, is_split=is_split, hidden=(*_LEVELS, "split", "image"))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the system's, and none of the user's data."""
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def walk(folder: Path, depth: float = math.inf, most_folders: float = math.inf) -> Iterator[Parts]:
    """Yield the visible files below a folder, the nearest first. Follow links, not in circles."""
    waiting: deque[tuple[Parts, set[Path]]] = deque([((), set())])
    while waiting and (most_folders := most_folders - 1) >= 0:
        above, ancestors = waiting.popleft()
        real = folder.joinpath(*above).resolve()
        # A bounded search passes over what it may not read; a listing must fail there.
        if real in ancestors or (depth < math.inf and not os.access(real, os.R_OK | os.X_OK)):
            continue
        for entry in sorted(os.scandir(real), key=lambda entry: entry.name):
            if is_hidden(entry.name):
                continue
            if not entry.is_dir():
                yield (*above, entry.name)
            elif len(above) < depth:
                waiting.append(((*above, entry.name), ancestors | {real}))


def suffix_of(parts: Parts) -> str:
    """Return a file's extension in lower case, without any `.gz`."""
    return Path(parts[-1].lower().removesuffix(".gz")).suffix


def _text_of(file: TextFile) -> str:
    """Read no further than shows that the text is too long."""
    return (
        "".join(file.first_lines(2 * MAX_TEXT_CHARACTERS)).replace("\r\n", "\n").removesuffix("\n")
    )


def _inputs(folder: Path, name: Path) -> tuple[list[Parts], bool]:
    files = {parts: Path(parts[-1]).suffix.lower() for parts in sorted(walk(folder))}
    if others := [parts[-1] for parts in files if files[parts] in _OTHER_IMAGE_SUFFIXES]:
        logger.warning("%s: skipped %s. Convert them to JPEG or PNG.", name, listing(others, 3))
    images = [parts for parts in files if files[parts] in IMAGE_SUFFIXES]
    texts = [parts for parts in files if files[parts] in TEXT_SUFFIXES]
    if images and (tables := [parts[-1] for parts in files if files[parts] in TABLE_SUFFIXES]):
        note = "%s: skipped %s. If a table has the labels, give that table as the data."
        logger.warning(note, name, listing(tables, 3))
    # A lone README beside some tables is no data set.
    if len(texts) > max(_TEXTS_PER_STRAY_IMAGE * len(images), (len(files) - len(texts)) / 2):
        return texts, False
    if images:
        return images, True
    raise AfieldError(
        f"{name} holds neither text files nor {FORMAT_NAMES} images. For tables, give the files "
        "themselves."
    )


def _levels(name: Path, files: list[Parts], options: ReadOptions) -> dict[str, list[str | None]]:
    """Return the columns that the folders above the files stand for."""
    columns: dict[str, list[str | None]] = {}
    for level in (0, 1):
        found = {parts[level] for parts in files if len(parts) > level + 1}
        words = set(map(split_word, found))
        # Not the classes "night_train" and "toy_train", nor one class "train" in every domain.
        if None not in words and len(words) == len(found) > level:
            columns["split"] = [parts[level] if parts[level + 1 :] else None for parts in files]
            files = [parts[:level] + parts[level + 1 :] or parts for parts in files]
            break
    depth = Counter(len(parts) - 1 for parts in files).most_common(1)[0][0]
    usual = next("/".join(parts) for parts in files if len(parts) == depth + 1)
    strays = ["/".join(parts) for parts in files if len(parts) != depth + 1]
    if depth > len(_LEVELS) or len(strays) > max(1, len(files) / 10):
        if options.purpose == "predict":
            return columns
        raise AfieldError(
            f"{name} has files such as {listing([usual, *strays[:1]])}. Arrange them all as "
            "domain/class/file or all as class/file, or choose a top folder with `split=`."
        )
    if strays and depth:
        logger.warning("%s: no class for %s, unlike %r.", name, listing(strays, 3), usual)
    return columns | {
        level: [parts[place] if len(parts) == depth + 1 else None for parts in files]
        for place, level in enumerate(_LEVELS[len(_LEVELS) - depth :])
    }
