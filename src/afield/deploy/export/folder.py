"""An export's folder, written whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from afield.errors import AfieldError, listing
from afield.io.output.atomic import replacing

GRAPH = "model.onnx"
WEIGHTS = "model.onnx.data"
TOKENIZER = "tokenizer.json"
SETTINGS = "export.json"
FORMAT_KEY = "afield_export"


@contextmanager
def export_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block succeeds."""
    try:
        folder = Path(path).expanduser().resolve()
        _check(folder, path)
        folder.parent.mkdir(parents=True, exist_ok=True)
        # A folder cannot be renamed over one that holds files, so that one steps aside first.
        aside = folder.with_name(f".afield-earlier-{uuid.uuid4().hex}")
        try:
            with replacing(folder) as new:
                new.mkdir()
                yield new
                _check(folder, path)  # again, as exporting takes a while
                if folder.exists():
                    folder.rename(aside)
        finally:
            if aside.exists() and not folder.exists():
                aside.rename(folder)
            shutil.rmtree(aside, ignore_errors=True)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier export there is untouched. Check the "
            "free space and the permissions, or give another place with -o."
        ) from error


def _check(folder: Path, path: str | os.PathLike[str]) -> None:
    if not folder.exists():
        return
    if not folder.is_dir() or (any(folder.iterdir()) and not _is_export(folder)):
        raise AfieldError(f"{path} exists and is not an export. Give another name with -o.")
    ours = (GRAPH, WEIGHTS, TOKENIZER, SETTINGS)
    if others := sorted(item.name for item in folder.iterdir() if item.name not in ours):
        raise AfieldError(
            f"{path} holds {listing(others)} beside an export, and an export replaces its whole "
            "folder. Move that away, or give another name with -o."
        )
    if folder.is_mount() or folder.samefile(os.curdir):
        raise AfieldError(
            f"{path} is the working folder or a mount point, which an export cannot replace. "
            "Give a new folder inside it with -o."
        )


def _is_export(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return FORMAT_KEY in json.loads((folder / SETTINGS).read_bytes())
    return False
