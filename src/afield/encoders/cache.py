"""The cache of features and compiled layers: one SQLite file, bounded in size."""

import hashlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from afield.errors import AfieldError
from afield.io.cache_folder import cache_folder

log = logging.getLogger(__name__)

DEFAULT_GIGABYTES = 4
_KEYS_PER_QUERY = 999  # the most that every SQLite takes
_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")
_reported: set[Path] = set()


def content_key(*parts: bytes | str) -> bytes:
    """A key that gives nothing of its parts away."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.digest()[:20]


def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """The entries that are there and undamaged."""
    found = {}
    with _transaction() as database:
        if database is not None:
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                some = keys[start : start + _KEYS_PER_QUERY]
                query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(some))})"
                for key, value, crc in database.execute(query, some):
                    if isinstance(value, bytes) and crc == _checksum(key, value):
                        found[key] = value
    return found


def store(entries: Mapping[bytes, bytes]) -> None:
    """Add entries, dropping the oldest to stay within the size bound."""
    limit = _size_limit()
    with _transaction() as database:
        if database is not None:
            database.executemany(
                "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)",
                ((key, value, _checksum(key, value)) for key, value in entries.items()),
            )
            while _bytes_used(database) > limit and _drop_oldest(database):
                pass


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _size_limit() -> float:
    setting = os.environ.get("AFIELD_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return float(setting) * 1e9
    except ValueError:
        raise AfieldError(f"AFIELD_CACHE_GB must be a number, not {setting!r}.") from None


def _bytes_used(database: sqlite3.Connection) -> int:
    pages, free, size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _drop_oldest(database: sqlite3.Connection) -> int:
    oldest = "SELECT rowid FROM entries ORDER BY rowid LIMIT 64"
    return database.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})").rowcount


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection | None]:
    """A fresh connection, so that threads, processes and a deleted cache need no care.

    The cache only saves time, so its failures never stop the work: `None` stands for no cache.
    """
    path = cache_folder() / "cache.sqlite"
    try:
        database = _connect(path)
    except (OSError, sqlite3.Error) as error:
        _recover(path, error)
        yield None
        return
    try:
        with closing(database), database:
            yield database
    except sqlite3.Error as error:
        _recover(path, error)


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # closing a descriptor would drop this process's locks on the file
        path.touch(mode=0o600)
    database = sqlite3.connect(path, timeout=60)
    try:
        database.executescript(
            "PRAGMA synchronous = OFF; PRAGMA page_size = 16384; PRAGMA secure_delete = OFF;"
            "CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, value BLOB, crc INTEGER)"
        )
    except sqlite3.Error:
        database.close()
        raise
    return database


def _recover(path: Path, error: Exception) -> None:
    if getattr(error, "sqlite_errorname", "").startswith(_DAMAGED):
        with suppress(OSError):
            path.unlink()
    elif path not in _reported:
        _reported.add(path)
        log.warning(
            "Going on without the cache at %s (%s). AFIELD_CACHE moves it.", path.parent, error
        )
