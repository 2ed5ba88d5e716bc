"""A model's folder, which is written whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from afield.errors import AfieldError
from afield.io.atomic import PARTIAL_PREFIX, replacing
from afield.storage.contents import Saved, deserialize, serialize
from afield.storage.encoder_copy import COPY_NAME, copy_folder, write_copy
from afield.storage.migrations import FORMAT, migrate, with_detectors

DESCRIPTION = "model.json"
_WEIGHTS = "weights.safetensors"
_LOCK = ".afield-saving"
_PENDING = ".afield-pending-"  # followed by the checksum of the weights that it holds


def check_model_folder(path: str | os.PathLike[str]) -> None:
    """Refuse a place that cannot be written, or that holds anything but a model."""
    folder = Path(path).expanduser()
    try:
        if folder.exists() and not (folder.is_dir() and (_is_empty(folder) or _is_model(folder))):
            raise AfieldError(f"{path} exists and is not a model. Give another name.")
        nearest = next(place for place in (folder, *folder.resolve().parents) if place.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise AfieldError(
            f"{path} cannot be written ({error.strerror}). Give another place."
        ) from None


def save(saved: Saved, path: str | os.PathLike[str], *, with_encoder: bool = False) -> None:
    """Write a model whole, or leave what was there. One that came with its encoder keeps it."""
    encoder = saved.model.encoder
    folder = Path(path).expanduser()
    check_model_folder(path)
    # One that was fitted on the copy in this very folder must not lose it.
    borrowed = Path(encoder.spec.name) == copy_folder(folder, encoder.spec)
    inside = bool(encoder.folder) or borrowed or (with_encoder and encoder.spec.kind != "features")
    description, arrays = serialize(saved)
    description["encoder_inside"] = inside
    weights = safetensors.numpy.save({k: np.ascontiguousarray(a) for k, a in arrays.items()})
    checksum = hashlib.sha256(weights).hexdigest()
    text = json.dumps(
        {"format_version": FORMAT, **description, "weights_sha256": checksum}, indent=2
    ).encode()
    try:
        with _locked(folder):
            if inside:
                write_copy(encoder, folder)
            _replace_model(folder, text, weights, checksum)
            kept = copy_folder(folder, encoder.spec) if inside else None
            for item in folder.resolve().iterdir():
                if COPY_NAME.fullmatch(item.name) and item != kept:
                    shutil.rmtree(item, ignore_errors=True)  # the new model is in place
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier model there is untouched. Check the "
            "free space, or give another place."
        ) from error


def load(path: str | os.PathLike[str], device: str) -> Saved:
    """Read a model. Nothing in it is ever run."""
    folder = Path(path).expanduser()
    if not any((folder / name).exists() for name in (DESCRIPTION, _WEIGHTS)):
        raise AfieldError(
            f"There is no model at {path}. Give the folder that fit wrote, and then any data."
        )
    with checking(path):
        description, weights = _read_model(folder)
        arrays = safetensors.numpy.load(weights)
        saved = deserialize(migrate(description, arrays), arrays, folder, device)
        return replace(saved, model=with_detectors(saved.model))


@contextmanager
def checking(path: str | os.PathLike[str]) -> Iterator[None]:
    """Report what goes wrong in reading a model as damage to it."""
    try:
        yield
    except AfieldError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise AfieldError(
            f"The model {path} is damaged or incomplete ({cause}). Restore it, or fit it again."
        ) from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """One save at a time. A new folder that stays empty is removed again."""
    from filelock import FileLock

    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK):
            try:
                yield
            finally:
                with suppress(OSError):  # Whoever waits for it sees that, and locks a new file.
                    (folder / _LOCK).unlink()
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def _read_model(folder: Path) -> tuple[Any, bytes]:
    """The description and its weights. If a save comes between the two, both are read again."""
    while True:
        text = (folder / DESCRIPTION).read_bytes()
        description = json.loads(text)
        if description["format_version"] > FORMAT:
            raise AfieldError(
                f"{folder} has format {description['format_version']}, from a newer afield; this "
                f"one reads up to {FORMAT}. Upgrade afield."
            )
        checksum = description["weights_sha256"]
        try:
            weights = (folder / f"{_PENDING}{bytes.fromhex(checksum).hex()}").read_bytes()
        except FileNotFoundError:
            weights = (folder / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() == checksum:
            return description, weights
        if (folder / DESCRIPTION).read_bytes() == text:
            raise ValueError(f"{_WEIGHTS} does not match its checksum")


def _is_empty(folder: Path) -> bool:
    ours = (_PENDING, _LOCK, PARTIAL_PREFIX)
    return all(i.name.startswith(ours) or COPY_NAME.fullmatch(i.name) for i in folder.iterdir())


def _is_model(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format_version", "weights_sha256"} <= set(
            json.loads((folder / DESCRIPTION).read_bytes())
        )
    return False


def _replace_model(folder: Path, description: bytes, weights: bytes, checksum: str) -> None:
    """Two files cannot be swapped at once, so the new weights wait where `load` can find them.

    Replacing the description is the one step that changes which model the folder holds.
    """
    pending = folder / f"{_PENDING}{checksum}"
    with replacing(folder / DESCRIPTION) as new_description:
        new_description.write_bytes(description)
        with replacing(pending) as new_weights:
            new_weights.write_bytes(weights)
    pending.replace(folder / _WEIGHTS)
    for leftover in folder.glob(f"{_PENDING}*"):
        leftover.unlink()
