"""The domains' corrections on disk. SQLite makes each save whole, and keeps other servers out."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

from afield.errors import AfieldError
from afield.heads.stored import Arrays, stored_stage
from afield.model import Model

_FILE = "domains.sqlite"
_FORMAT = 1
_SET_UP = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = ON;
    PRAGMA journal_mode = TRUNCATE;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS domains (
        name TEXT PRIMARY KEY, format INTEGER, model BLOB, crc INTEGER, arrays BLOB
    );
    COMMIT;
"""


class StateFolder:
    """Holds the folder for one server and one model, until `close`."""

    def __init__(self, path: str, predictor: Model) -> None:
        self._path, self._model = path, _fingerprint(predictor)
        file = Path(path).expanduser() / _FILE
        with self._explained():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not file.exists():  # closing a descriptor would drop this process's locks on it
                file.touch(mode=0o600)
            self._database = sqlite3.connect(file, timeout=1, check_same_thread=False)
            try:
                self._database.executescript(_SET_UP)
                self._check_owner()
            except Exception:
                self.close()
                raise

    def read(self) -> Iterator[tuple[str, Arrays]]:
        """Each domain's name and arrays."""
        with self._explained():
            for name, crc, data in self._database.execute("SELECT name, crc, arrays FROM domains"):
                if not isinstance(data, bytes) or crc != zlib.crc32(data):
                    raise self._damaged()
                yield name, safetensors.numpy.load(data)

    def write(self, name: str, arrays: Arrays) -> None:
        """Replace a domain's arrays, whole or not at all."""
        data = safetensors.numpy.save({k: np.ascontiguousarray(a) for k, a in arrays.items()})
        row = (name, _FORMAT, self._model, zlib.crc32(data), data)
        with self._explained(), self._database:
            self._database.execute("INSERT OR REPLACE INTO domains VALUES (?, ?, ?, ?, ?)", row)

    def remove(self, name: str) -> None:
        """Erase a domain."""
        with self._explained(), self._database:
            self._database.execute("DELETE FROM domains WHERE name = ?", (name,))

    def close(self) -> None:
        """Let another server have the folder."""
        self._database.close()

    def _check_owner(self) -> None:
        for version, model in self._database.execute("SELECT format, model FROM domains"):
            if (version, model) != (_FORMAT, self._model):
                maker = "model" if version == _FORMAT else "version of afield"
                raise AfieldError(
                    f"{self._path} holds the corrections of another {maker}, which would give "
                    f"wrong answers here. Give another --state, or delete its {_FILE}."
                )

    def _damaged(self) -> AfieldError:
        return AfieldError(
            f"The state in {self._path} is damaged. Restore its {_FILE}, or delete it to start "
            "every domain anew."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise AfieldError(
                    f"Another server is using {self._path}. Stop it, or give another --state."
                ) from None
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self._damaged() from None
            raise AfieldError(
                f"The state cannot be kept in {self._path} ({error}). Check that it is a folder "
                "that can be written and has free space, or give another --state."
            ) from None


def _fingerprint(predictor: Model) -> bytes:
    """Of all that a correction depends on. An adaptation or the model's place is no part of it."""
    arrays = {name: array for name, array in vars(predictor.source).items() if array is not None}
    stage = stored_stage(predictor.stages[-1], "stage.", arrays)
    facts = [stage["readout"], predictor.classes.tolist(), predictor.encoder.spec.digest]
    digest = hashlib.sha256(json.dumps(facts).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.digest()
