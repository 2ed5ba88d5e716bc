"""Write a file, or a new folder of files, whole or not at all."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from afield.errors import AfieldError

AnyPath = str | os.PathLike[str]

PARTIAL_PREFIX = ".afield-partial-"
_LOCK = ".afield-lock"
_SECONDS_TO_TAKE_LOCK = 60


@contextmanager
def replacing(path: AnyPath) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds.

    It has the same name, in a hidden folder beside `path`. The folder is locked while in use, so
    that a later call can tell what a killed run left behind, and remove it.
    """
    target = Path(path).resolve()
    for leftover in target.parent.glob(f"{PARTIAL_PREFIX}*"):
        _remove_if_abandoned(leftover)
    folder = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=target.parent))
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # Some network file systems have no locks.
            stack.enter_context(_locked(folder))
        temporary = folder / target.name
        yield temporary
        for file in filter(Path.is_file, [temporary, *temporary.glob("**/*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if target.is_file():  # A private file stays private.
            with suppress(OSError):  # Some file systems have no modes.
                shutil.copymode(target, temporary)
        temporary.replace(target)


def check_writable(path: AnyPath, inputs: Iterable[AnyPath] = ()) -> None:
    """Refuse an output file that cannot be written or replaced, or that is one of `inputs`."""
    target = Path(path)
    try:
        if target.exists():
            if any(_is_same(target, other) for other in inputs):
                raise AfieldError(f"{path} is also an input. Give another name.")
            if not target.is_file():
                raise AfieldError(f"{path} is a folder or a device. Give a file's name.")
            if not os.access(target, os.W_OK) or _is_in_sticky_folder(target.resolve()):
                raise AfieldError(f"{path} is read-only or cannot be replaced. Give another name.")
            target.open("rb+").close()  # Windows refuses this while Excel has the file open.
        tempfile.TemporaryFile(dir=target.resolve().parent).close()
    except FileNotFoundError:
        raise AfieldError(
            f"The folder {target.parent} does not exist. Create it, or give another name."
        ) from None
    except OSError as error:
        raise AfieldError(
            f"{path} cannot be written ({error.strerror}). Close any program that has it open, or "
            "give another name."
        ) from None


def _is_same(target: Path, source: AnyPath) -> bool:
    """Whether reading `source` reads `target`, as standard input does after `< target`."""
    with suppress(OSError, RuntimeError):  # no such file or user
        found = os.fstat(0) if source == "-" else Path(source).expanduser().stat()
        return os.path.samestat(target.stat(), found)
    return False


def _is_in_sticky_folder(file: Path) -> bool:
    """Whether it is another user's file in a sticky folder such as /tmp, which bars renaming."""
    folder = file.parent.stat()
    is_sticky = bool(folder.st_mode & stat.S_ISVTX)
    return is_sticky and os.geteuid() not in (0, folder.st_uid, file.stat().st_uid)


def _locked(folder: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(folder / _LOCK, timeout=0)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError
        # Its owner takes the lock before writing anything else.
        has_begun = any(entry.name != _LOCK for entry in folder.iterdir())
        if has_begun or time.time() - folder.stat().st_mtime > _SECONDS_TO_TAKE_LOCK:
            with _locked(folder):
                pass
            shutil.rmtree(folder)
