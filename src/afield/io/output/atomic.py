"""Write a file, or a new folder of files, whole or not at all."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from afield.errors import AfieldError

PARTIAL_PREFIX = ".afield-partial-"
_LOCK = ".afield-lock"
_SECONDS_TO_TAKE_LOCK = 60


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    It has the same name, in a hidden folder beside `path`. The folder is locked while in use, so
    that a later call can tell what a killed run left behind, and remove it.
    """
    target = Path(path).resolve()
    for leftover in target.parent.glob(f"{PARTIAL_PREFIX}*"):
        _remove_if_abandoned(leftover)
    folder = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=target.parent))
    try:
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # Some network file systems have no locks.
                _take(lock)
            lock.write(b"held")
            temporary = folder / target.name
            yield temporary
            for file in filter(Path.is_file, [temporary, *temporary.glob("**/*")]):
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            if target.is_file():  # A private file stays private.
                with suppress(OSError):  # Some file systems have no modes.
                    shutil.copymode(target, temporary)
            temporary.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def check_writable(
    path: str | os.PathLike[str],
    inputs: Iterable[str | os.PathLike[str]] = (),
    *,
    option: str = "-o",
) -> None:
    """Refuse an output file that cannot be written, or that is one of `inputs`.

    `option` is what the user gave the path with.
    """
    target = Path(path)
    try:
        if target.exists():
            if any(_is_same(target, other) for other in inputs):
                raise AfieldError(f"{path} is also an input. Give another name with {option}.")
            if not target.is_file():
                raise AfieldError(f"{path} is a folder or a device. Name a file with {option}.")
            if not os.access(target, os.W_OK):
                raise AfieldError(f"{path} is read-only. Give another name with {option}.")
        tempfile.TemporaryFile(dir=target.resolve().parent).close()
    except FileNotFoundError:
        raise AfieldError(
            f"The folder {target.parent} does not exist. Create it, or give another with {option}."
        ) from None
    except OSError as error:
        raise AfieldError(
            f"{path} cannot be written ({error.strerror}). Give another place with {option}."
        ) from None


def _is_same(target: Path, source: str | os.PathLike[str]) -> bool:
    """Whether reading `source` reads `target`, as standard input does after `< target`."""
    with suppress(OSError, RuntimeError):  # no such file or user
        found = os.fstat(0) if source == "-" else Path(source).expanduser().stat()
        return os.path.samestat(target.stat(), found)
    return False


def _take(lock: BinaryIO) -> None:
    """Lock an open file until it is closed, or raise OSError if another holds it."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_if_abandoned(folder: Path) -> None:
    lock = folder / _LOCK
    with suppress(OSError):
        if lock.exists() and lock.stat().st_size:
            with lock.open("rb+") as file:
                _take(file)
        elif time.time() - folder.stat().st_mtime < _SECONDS_TO_TAKE_LOCK:
            return
        shutil.rmtree(folder)
