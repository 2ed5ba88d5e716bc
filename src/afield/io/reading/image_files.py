"""Find the image files that a column of paths, file names or ids stands for."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from afield.errors import AfieldError, listing
from afield.io.formats.folders import suffix_of, walk
from afield.io.formats.table import Table
from afield.io.images import IMAGE_SUFFIXES
from afield.io.names import name_key

logger = logging.getLogger(__name__)

_CELLS_TRIED = 100
_MAX_DEPTH_UNASKED = 3
_MAX_FOLDERS_UNASKED = 2000  # A table may lie at the top of a large tree.
_ELSEWHERE = re.compile(r"/|\w+:/")  # an absolute path or an address, perhaps of another machine


class ImageFiles:
    """The images in the folder that the user named, or else near a table."""

    def __init__(self, table: Table, image_folder: str | os.PathLike[str] | None) -> None:
        self._name, self._is_named = table.name, image_folder is not None
        self._may_search = self._is_named or not table.keeps_values
        self._root = table.folder if image_folder is None else Path(image_folder).expanduser()
        self.searches = False  # whether the cells need more than the root before them
        self._trailing_parts = 1  # of a path from elsewhere, that must match
        if self._is_named and not self._root.is_dir():
            raise AfieldError(f"There is no folder {image_folder}. Check `image_folder=`.")

    def finds_most(self, cells: Sequence[str]) -> bool:
        """Whether most of these cells name an image here."""
        tried = list(filter(None, cells))[:_CELLS_TRIED]
        return 2 * sum(bool(self._matches(cell)) for cell in tried) > len(tried)

    def choose_lookup(self, cells: Sequence[str]) -> None:
        """Choose from a column's first cells how all of them are found."""
        tried = list(filter(None, cells))[:_CELLS_TRIED]
        if any(os.path.isfile(self.path_of(cell)) for cell in tried) or not self.finds_most(tried):  # noqa: PTH113
            return
        self.searches = True
        self._trailing_parts = max(
            _common_end(path, _parts(cell)) for cell in tried for path in self._matches(cell)
        )
        # With train/7.jpg and test/7.jpg, the table train.csv means the first.
        folders = {path[0] for cell in tried for path in self._matches(cell) if len(path) > 1}
        words = set(name_key(Path(self._name).stem).split("_"))
        own = [folder for folder in folders if words & set(name_key(folder).split("_"))]
        if len(own) == 1 and any(len(self._matches(cell)) > 1 for cell in tried):
            self._root, self._is_named = self._root / own[0], True
            del self._index
        example = next(cell for cell in tried if self._matches(cell))
        note = "%s: taking %r for %s, and so on; `image_folder=` names another folder."
        logger.warning(note, self._name, example, self.path_of(example))

    def path_of(self, cell: str) -> Path:
        """Return the file that a cell names, which may not exist."""
        found = self._matches(cell) if self.searches else []
        if len(found) > 1:
            raise AfieldError(
                f"{self._name}: {cell!r} could be any of {listing(map('/'.join, found), 3)}. Name "
                "the folder with `image_folder=`, or give whole paths."
            )
        if found:
            return self._root.joinpath(*found[0])
        if "\\" in cell and not (self._root / cell).exists():  # written on Windows
            return self._root / cell.replace("\\", "/")
        return self._root / cell

    def _matches(self, cell: str) -> list[tuple[str, ...]]:
        parts = _parts(cell)
        is_elsewhere = _ELSEWHERE.match(cell.replace("\\", "/"))
        needed = self._trailing_parts if is_elsewhere else len(parts)
        return [p for p in self._index.get(parts[-1], []) if _common_end(p, parts) >= needed]

    @cached_property
    def _index(self) -> dict[str, list[tuple[str, ...]]]:
        """The images' paths below the root, by their names with and without the extension."""
        index = defaultdict(list)
        limits = () if self._is_named else (_MAX_DEPTH_UNASKED, _MAX_FOLDERS_UNASKED)
        for parts in walk(self._root, *limits) if self._may_search else ():
            if suffix_of(parts) in IMAGE_SUFFIXES:
                index[parts[-1]].append(parts)
                index[parts[-1].rpartition(".")[0]].append(parts)
        return dict(index)


def _parts(cell: str) -> list[str]:
    if "://" in cell or "/?" in cell:  # The file is named in an address's path, or its query.
        path, _, query = cell.partition("?")
        cell = unquote(query.rpartition("=")[2] if path.endswith("/") else path)
    return [part for part in re.split(r"[/\\]", cell) if part not in ("", ".")] or [""]


def _common_end(path: Sequence[str], parts: Sequence[str]) -> int:
    """Count the last parts that two paths of one file name share."""
    return 1 + sum(takewhile(bool, map(str.__eq__, path[-2::-1], parts[-2::-1])))
