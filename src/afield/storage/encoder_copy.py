"""The copy of an encoder inside a model's folder."""

import re
import shutil
from pathlib import Path

from afield.encoders.checkpoint import Checkpoint
from afield.encoders.encoder import Encoder, EncoderSpec
from afield.errors import AfieldError
from afield.io.atomic import replacing

_PREFIX = "encoder-"  # followed by its digest
COPY_NAME = re.compile(f"{_PREFIX}[0-9a-f]{{40}}")


def copy_folder(folder: Path, spec: EncoderSpec) -> Path:
    """Where in a model's folder this encoder's copy goes."""
    return folder.resolve() / f"{_PREFIX}{bytes.fromhex(spec.digest or '').hex()}"


def write_copy(encoder: Encoder, folder: Path) -> None:
    """The copy is named by its content, so an earlier model keeps its own until it is replaced."""
    copy = copy_folder(folder, encoder.spec)
    if holds(copy, encoder.spec):
        return
    with replacing(copy) as new:
        new.mkdir()
        for file in encoder.checkpoint.files:
            shutil.copyfile(file, new / file.name)
        if not holds(new, encoder.spec):
            raise AfieldError(
                f"The encoder in {encoder.checkpoint.folder} has changed since this model was "
                "fitted, so the model was not saved. Restore its files, or fit the model again."
            )
        shutil.rmtree(copy, ignore_errors=True)  # a damaged one


def holds(copy: Path, spec: EncoderSpec) -> bool:
    """Whether the copy is there, and whole."""
    return Checkpoint(spec.name, spec.revision, copy).matches(spec.digest or "")
