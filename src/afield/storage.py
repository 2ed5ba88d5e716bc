"""The saved-model format: a folder with model.json, weights.safetensors, perhaps the encoder."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from afield.corrections.source import SourceStatistics
from afield.data.classes import value_array
from afield.data.output.atomic import PARTIAL_PREFIX, replacing
from afield.encoders.checkpoint import Checkpoint, Tuned
from afield.encoders.encoder import Encoder, EncoderSpec
from afield.errors import AfieldError
from afield.methods.head import Stage
from afield.methods.stored import Arrays, restored_stage, stored_stage, under
from afield.predictor import Adaptation, FitSummary, Predictor

FORMAT = 3
_DESCRIPTION = "model.json"
_WEIGHTS = "weights.safetensors"
_PENDING = ".afield-pending-"  # followed by the checksum of the weights that it holds
_ENCODER = "encoder-"  # followed by its digest
_COPY = re.compile(f"{_ENCODER}[0-9a-f]{{40}}")


@dataclass(frozen=True)
class Saved:
    """A model, the settings that it was fitted with, and the state of its stream, if any."""

    predictor: Predictor
    settings: Mapping[str, Any]
    stream: Arrays = field(default_factory=dict)


def check_model_folder(path: str | os.PathLike[str]) -> None:
    """Refuse a place that cannot be written, or that holds anything but a model."""
    folder = Path(path).expanduser()
    try:
        if folder.exists() and not (folder.is_dir() and (_is_empty(folder) or _is_model(folder))):
            raise AfieldError(f"{path} exists and is not a model. Give another name with -o.")
        nearest = next(place for place in (folder, *folder.resolve().parents) if place.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise AfieldError(
            f"{path} cannot be written ({error.strerror}). Give another place with -o."
        ) from None


def save(saved: Saved, path: str | os.PathLike[str], *, with_encoder: bool = False) -> None:
    """Write a model whole, or leave what was there. One that came with its encoder keeps it."""
    check_model_folder(path)
    encoder = saved.predictor.encoder
    folder = Path(path).expanduser()
    # One that was fitted on the copy in this very folder must not lose it.
    borrowed = Path(encoder.spec.name) == _encoder_folder(folder, encoder.spec)
    inside = bool(encoder.folder) or borrowed or (with_encoder and encoder.spec.kind != "features")
    description, arrays = _take_apart(saved)
    description["encoder_inside"] = inside
    weights = safetensors.numpy.save({k: np.ascontiguousarray(a) for k, a in arrays.items()})
    checksum = hashlib.sha256(weights).hexdigest()
    text = json.dumps({**description, "weights_sha256": checksum}, indent=2).encode()
    try:
        if folder.exists():
            if inside:
                _copy_encoder(encoder, folder)
            _replace_model(folder, text, weights, checksum)
            for copy in (item for item in folder.resolve().iterdir() if _COPY.fullmatch(item.name)):
                if not inside or copy != _encoder_folder(folder, encoder.spec):
                    shutil.rmtree(copy, ignore_errors=True)  # the new model is in place
        else:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with replacing(folder) as new:
                new.mkdir()
                if inside:
                    _copy_encoder(encoder, new)
                (new / _WEIGHTS).write_bytes(weights)
                (new / _DESCRIPTION).write_bytes(text)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier model there is untouched. Check the "
            "free space, or give another place with -o."
        ) from error


def load(path: str | os.PathLike[str], device: str) -> Saved:
    """Read a model. Nothing in it is ever run."""
    folder = Path(path).expanduser()
    if not any((folder / name).exists() for name in (_DESCRIPTION, _WEIGHTS)):
        raise AfieldError(
            f"There is no model at {path}. Give the folder that fit wrote, and then any data."
        )
    with checking(path):
        description = json.loads((folder / _DESCRIPTION).read_bytes())
        if description["format_version"] > FORMAT:
            raise AfieldError(
                f"{path} has format {description['format_version']}, from a newer afield; this "
                f"one reads up to {FORMAT}. Upgrade afield."
            )
        checksum = description["weights_sha256"]
        pending = folder / f"{_PENDING}{bytes.fromhex(checksum).hex()}"
        weights = (pending if pending.exists() else folder / _WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != checksum:
            raise ValueError(f"{_WEIGHTS} does not match its checksum")
        return _put_together(description, safetensors.numpy.load(weights), folder, device)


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


def _is_empty(folder: Path) -> bool:
    ours = (_PENDING, PARTIAL_PREFIX)
    return all(i.name.startswith(ours) or _COPY.fullmatch(i.name) for i in folder.iterdir())


def _is_model(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return {"format_version", "weights_sha256"} <= set(
            json.loads((folder / _DESCRIPTION).read_bytes())
        )
    return False


def _encoder_folder(folder: Path, spec: EncoderSpec) -> Path:
    return folder.resolve() / f"{_ENCODER}{bytes.fromhex(spec.digest or '').hex()}"


def _copy_encoder(encoder: Encoder, folder: Path) -> None:
    """The copy is named by its content, so an earlier model keeps its own until it is replaced."""
    copy = _encoder_folder(folder, encoder.spec)
    if _holds(copy, encoder.spec):
        return
    with replacing(copy) as new:
        new.mkdir()
        for file in encoder.checkpoint.files:
            shutil.copyfile(file, new / file.name)
        if not _holds(new, encoder.spec):
            raise AfieldError(
                f"The encoder in {encoder.checkpoint.folder} has changed since this model was "
                "fitted, so the model was not saved. Restore its files, or fit the model again."
            )
        shutil.rmtree(copy, ignore_errors=True)  # a damaged one


def _holds(copy: Path, spec: EncoderSpec) -> bool:
    return Checkpoint(spec.name, spec.revision, copy).digest == spec.digest


def _replace_model(folder: Path, description: bytes, weights: bytes, checksum: str) -> None:
    """Two files cannot be swapped at once, so the new weights wait where `load` can find them.

    Replacing the description is the one step that changes which model the folder holds.
    """
    pending = folder / f"{_PENDING}{checksum}"
    with replacing(folder / _DESCRIPTION) as new_description:
        new_description.write_bytes(description)
        with replacing(pending) as new_weights:
            new_weights.write_bytes(weights)
    pending.replace(folder / _WEIGHTS)
    for leftover in folder.glob(f"{_PENDING}*"):
        leftover.unlink()


def _take_apart(saved: Saved) -> tuple[dict[str, Any], Arrays]:
    model = saved.predictor
    tuned = model.encoder.tuned.weights if model.encoder.tuned else {}
    groups = {"source": vars(model.source), "stream": saved.stream, "tuned": tuned}
    arrays = {
        f"{prefix}.{name}": array
        for prefix, group in groups.items()
        for name, array in group.items()
        if array is not None
    }

    def stored(stages: tuple[Stage, ...], prefix: str) -> list[dict[str, Any]]:
        return [stored_stage(stage, f"{prefix}.{n}.", arrays) for n, stage in enumerate(stages)]

    adapted = model.adaptation
    return {
        "format_version": FORMAT,
        "classes": model.classes.tolist(),
        "settings": dict(saved.settings),
        "encoder": asdict(model.encoder.spec),
        "fit": asdict(model.summary),
        "stages": stored(model.stages, "stages"),
        "adaptation": adapted and vars(adapted) | {"stages": stored(adapted.stages, "adapted")},
    }, arrays


def _put_together(description: dict[str, Any], arrays: Arrays, folder: Path, device: str) -> Saved:
    def restored(entries: list[dict[str, Any]], prefix: str) -> tuple[Stage, ...]:
        stages = tuple(
            restored_stage(entry, under(f"{prefix}.{number}.", arrays))
            for number, entry in enumerate(entries)
        )
        if {len(stage.head.bias) for stage in stages} != {len(description["classes"])}:
            raise ValueError("its classes do not match its weights")
        return stages

    spec, tuned = EncoderSpec(**description["encoder"]), under("tuned.", arrays)
    copy = _encoder_folder(folder, spec) if description.get("encoder_inside") else None
    if copy and not _holds(copy, spec):
        raise ValueError(f"{copy.name} is missing or does not match its checksum")
    adapted = description["adaptation"]
    predictor = Predictor(
        Encoder(spec, device, Tuned(tuned) if tuned else None, copy),
        value_array(description["classes"]),
        restored(description["stages"], "stages"),
        SourceStatistics(**under("source.", arrays)),
        FitSummary(**description["fit"]),
        adapted and Adaptation(**adapted | {"stages": restored(adapted["stages"], "adapted")}),
    )
    return Saved(predictor, dict(description["settings"]), under("stream.", arrays))
