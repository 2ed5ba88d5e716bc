"""The overwrite rule: replace only an empty file, or exactly what afield last wrote there.

What was written is recorded in the cache folder, as an empty file named by the hash of the path
and the content. A record cannot vouch for other bytes, so losing one only causes a refusal.
"""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from afield.errors import AfieldError
from afield.io.atomic import AnyPath, check_writable, replacing
from afield.io.cache_folder import cache_folder


def check_replaceable(
    path: AnyPath, inputs: Iterable[AnyPath] = (), *, force: bool = False
) -> None:
    """Refuse what `check_writable` refuses and, without `force`, a file that may hold work."""
    check_writable(path, inputs)
    target = Path(path).resolve()
    if force or not target.exists() or not target.stat().st_size:
        return
    if not os.path.lexists(_record(target, target)):
        raise AfieldError(
            f"{path} exists, and afield has no record of writing it as it is now. Give another "
            "name, or replace it with `force=True`."
        )
    office_locks = (f"~${target.name}", f".~lock.{target.name}#")
    if any(os.path.lexists(target.with_name(lock)) for lock in office_locks):
        raise AfieldError(
            f"{path} is open in a spreadsheet program. Close it, give another name, or replace it "
            "with `force=True`."
        )


@contextmanager
def replacing_output(path: AnyPath, *, force: bool = False, record: bool = True) -> Iterator[Path]:
    """`replacing`, under the overwrite rule, which is checked before the block and after it.

    Without `record`, the new file counts as the user's own, and no later output replaces it.
    """
    check_replaceable(path, force=force)
    target = Path(path).resolve()
    with replacing(target) as temporary:
        yield temporary
        new_record = _record(target, temporary)
        try:
            check_replaceable(path, force=force)
        except AfieldError as error:
            raise AfieldError(
                f"{error} That came about during this run, whose output is kept as "
                f"{_keep_beside(temporary, target)}."
            ) from None
    with suppress(OSError):  # The cache folder may be read-only.
        new_record.parent.mkdir(parents=True, exist_ok=True)
        for earlier in new_record.parent.iterdir():
            earlier.unlink(missing_ok=True)
        if record:
            new_record.touch()


def _record(target: Path, content: Path) -> Path:
    place = hashlib.sha256(os.fsencode(os.path.normcase(target))).hexdigest()
    with content.open("rb") as file:
        return cache_folder() / "outputs" / place / hashlib.file_digest(file, "sha256").hexdigest()


def _keep_beside(temporary: Path, target: Path) -> Path:
    names = (target.with_name(f"new-{number}-{target.name}") for number in itertools.count(1))
    return temporary.rename(next(name for name in names if not os.path.lexists(name)))
