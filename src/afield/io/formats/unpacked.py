"""Zips of images, unpacked in the cache folder, where a table of labels can go on naming them."""

import hashlib
import os
import shutil
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from afield.io.atomic import PARTIAL_PREFIX, replacing
from afield.io.cache_folder import cache_folder

_SECONDS_KEPT = 14 * 24 * 3600
_KEEP = ".afield-keep"


def unpack_to_cache(archive: zipfile.ZipFile) -> Path:
    """Return the folder that holds all of a zip. The same bytes always get the same folder."""
    with Path(str(archive.filename)).open("rb") as file:
        folder = _root() / hashlib.file_digest(file, "sha256").hexdigest()[:32]
    if not folder.is_dir():
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _remove_unused()
        try:
            with replacing(folder) as temporary:
                archive.extractall(temporary)
        except OSError:
            if not folder.is_dir():  # Else another process was faster.
                raise
    os.utime(folder)
    return folder


def lasting_path(image: str | os.PathLike[str]) -> Path:
    """Return the absolute path for a table of labels. If it is of a zip, that stays unpacked."""
    path, root = Path(image).absolute(), _root()
    if root in path.parents:
        (root / path.relative_to(root).parts[0] / _KEEP).touch()
    return path


def _root() -> Path:
    return cache_folder().absolute() / "unpacked"


def _remove_unused() -> None:
    for folder in _root().glob("[0-9a-f]*"):
        with suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > _SECONDS_KEPT
            if is_old and not (folder / _KEEP).exists():
                # Renamed first, so that a half-removed folder is never taken for whole.
                shutil.rmtree(folder.rename(folder.with_name(PARTIAL_PREFIX + folder.name)))
