"""The domains' corrections on disk. SQLite makes each save whole, and keeps other servers out."""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from afield.errors import AfieldError
from afield.model import Model
from afield.storage import Arrays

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

    def __init__(self, path: str, model: Model) -> None:
        self._path, self._fingerprint = path, _fingerprint(model)
        file = Path(path).expanduser() / _FILE
        with self._explain_errors():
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

    def read(self) -> Iterator[tuple[str, dict[str, Arrays]]]:
        """Each domain's name, and the groups of arrays that `write` was given."""
        with self._explain_errors():
            for name, crc, data in self._database.execute("SELECT name, crc, arrays FROM domains"):
                if not isinstance(data, bytes) or crc != zlib.crc32(data):
                    raise self._damaged()
                groups: dict[str, Arrays] = {}
                for key, array in safetensors.numpy.load(data).items():
                    group, _, field = key.partition(".")
                    groups.setdefault(group, {})[field] = array
                yield name, groups

    def write(self, name: str, **groups: Arrays) -> None:
        """Replace a domain's arrays, whole or not at all."""
        arrays = {
            f"{group}.{field}": np.ascontiguousarray(array)
            for group, fields in groups.items()
            for field, array in fields.items()
        }
        data = safetensors.numpy.save(arrays)
        row = (name, _FORMAT, self._fingerprint, zlib.crc32(data), data)
        with self._explain_errors(), self._database:
            self._database.execute("INSERT OR REPLACE INTO domains VALUES (?, ?, ?, ?, ?)", row)

    def remove(self, name: str) -> None:
        """Erase a domain."""
        with self._explain_errors(), self._database:
            self._database.execute("DELETE FROM domains WHERE name = ?", (name,))

    def close(self) -> None:
        """Let another server have the folder."""
        self._database.close()

    def _check_owner(self) -> None:
        for version, model in self._database.execute("SELECT format, model FROM domains"):
            if (version, model) != (_FORMAT, self._fingerprint):
                maker = "model" if version == _FORMAT else "version of afield"
                raise AfieldError(
                    f"{self._path} holds the corrections of another {maker}, which would give "
                    f"wrong answers here. Give another `state=`, or delete its {_FILE}."
                )

    def _damaged(self) -> AfieldError:
        return AfieldError(
            f"The state in {self._path} is damaged. Restore its {_FILE}, or delete it to start "
            "every domain anew."
        )

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise AfieldError(
                    f"Another server is using {self._path}. Stop it, or give another `state=`."
                ) from None
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self._damaged() from None
            raise AfieldError(
                f"The state cannot be kept in {self._path} ({error}). Check that it is a folder "
                "that can be written and has free space, or give another `state=`."
            ) from None


def _fingerprint(model: Model) -> bytes:
    """Of what a correction depends on. The arrays and their order are part of the format."""
    source, stage = model.source, model.stages[-1]
    context, experts = stage.context, stage.head.experts
    arrays: list[Any] = [source.axes, source.centres, source.class_means, source.class_sizes]
    arrays += [source.deviations, source.held_out_labels, source.held_out_scores, source.median]
    arrays += [source.sample, source.sample_domains, source.sample_labels]
    arrays += [array for layer in stage.adapter for array in (layer.bias, layer.weight)]
    arrays += [stage.head.bias]
    if context:
        arrays += [array for layer in context.layers for array in (layer.bias, layer.weight)]
        arrays += [context.source_mean, context.weight]
    if experts:
        arrays += [experts.biases, experts.prototypes, experts.shift, experts.weights]
    if model.examples:
        arrays += [model.examples.hashes, model.examples.indicators]
    facts = json.dumps([stage.readout, model.classes.tolist(), model.encoder.spec.digest])
    contents = (array.tobytes() for array in [*arrays, stage.head.weight] if array is not None)
    return hashlib.sha256(facts.encode() + b"".join(contents)).digest()
