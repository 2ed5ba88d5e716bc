"""Write a model's graph and settings, and check them before they take their place."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from afield import storage
from afield.classifier import Classifier
from afield.deploy.export.check import GRAPH, TOKENIZER, check_export
from afield.deploy.export.graph import write_graph
from afield.deploy.export.texts import exported_tokenizer
from afield.encoders.compiled.runtime import CompiledRuntime
from afield.encoders.encoder import Encoder
from afield.encoders.pixels import ImagePreprocessor
from afield.errors import AfieldError, listing, require_extra
from afield.io import text
from afield.io.atomic import replacing
from afield.model import Model
from afield.stream import OnlineCorrection

SETTINGS, PREPARATION = "export.json", "prepare_text.py"
FORMAT_KEY, FORMAT = "afield_export", 2


@dataclass(frozen=True)
class Exported:
    """What export.json says, and how far the probabilities were from the model's on a probe."""

    settings: dict[str, Any]
    difference: float


def export(model: Classifier | str | os.PathLike[str], folder: str | os.PathLike[str]) -> Exported:
    """Write a model, with its current correction, as an ONNX graph and what it takes to feed it.

    `model` is a fitted classifier, or the folder of a saved model or stream. `folder` is written
    whole or not at all, and only an earlier export is ever replaced.
    """
    fitted = _as_exported(_model_of(model))
    settings: dict[str, Any] = {
        FORMAT_KEY: FORMAT,
        "classes": fitted.classes.tolist(),
        "kind": fitted.kind,
        "encoder": fitted.encoder.spec.name,
        "correction": fitted.adaptation.correction if fitted.adaptation else "none",
    }
    if fitted.label_space.multi_label:
        settings["thresholds"] = fitted.label_space.thresholds
    with _replacing_export(folder) as new:
        if fitted.kind == "image":
            images = ImagePreprocessor(fitted.encoder.checkpoint)
            settings.update(height=images.size[0], width=images.size[1], resample=images.resample)
        elif fitted.kind != "features":
            settings |= _write_text_preparation(fitted.encoder, new)
        write_graph(fitted, new / GRAPH)
        (new / SETTINGS).write_text(json.dumps(settings, indent=2))
        return Exported(settings, check_export(fitted, new, settings))


def _write_text_preparation(encoder: Encoder, folder: Path) -> dict[str, Any]:
    """Write the tokenizer and any code that must run before it, and return their settings."""
    tokenizer, edit = exported_tokenizer(encoder)
    (folder / TOKENIZER).write_bytes(tokenizer.to_str().encode())
    settings: dict[str, Any] = {"edit_for_prompt": edit, "text_preparation": None}
    if encoder.spec.clean_texts:
        from emoji import EMOJI_DATA

        shutil.copyfile(text.__file__, folder / PREPARATION)
        settings["text_preparation"] = (
            "Before tokenizing, turn HTML into its visible text, and each emoji that is not among "
            f"known_emoji into its English name. prepare_text in {PREPARATION} does both."
        )
        settings["known_emoji"] = " ".join(filter(encoder.tokenize.knows_emoji, EMOJI_DATA))
    return settings


def _model_of(given: object) -> Model:
    if isinstance(given, str | os.PathLike):
        saved = storage.load(given, "cpu")
        if not saved.stream:
            return saved.model
        with storage.checking(given):
            return OnlineCorrection.restore(saved.model, saved.stream).model
    if not isinstance(given, Classifier):
        raise AfieldError(
            f"export takes a Classifier or a model's folder, not a {type(given).__name__}. "
            "To export a stream, save it and give its folder."
        )
    if not hasattr(given, "model_"):
        raise AfieldError("This Classifier is not fitted yet. Call fit, or afield.load.")
    return given.model_


def _as_exported(model: Model) -> Model:
    """An accelerator rounds differently; the export computes as the library does on the CPU."""
    given = model.encoder
    encoder = Encoder(given.spec, "cpu", given.tuned, given.folder).using(cache=False)
    if model.kind != "features" and not isinstance(encoder.runtime, CompiledRuntime):
        require_extra("train", "Exporting an encoder that does not compile")
    elif model.kind in ("text", "pair"):
        encoder = encoder.variant(legacy=False)  # the legacy stem is NumPy's, and has no graph
    # A graph cannot tell a labelled row by its content, so it answers that as any other.
    adaptation = model.adaptation and replace(model.adaptation, examples=None)
    return replace(model, encoder=encoder, adaptation=adaptation)


@contextmanager
def _replacing_export(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block succeeds."""
    try:
        folder = Path(path).expanduser().resolve()
        _check_replaceable(folder, path)
        folder.parent.mkdir(parents=True, exist_ok=True)
        # A folder cannot be renamed over one that holds files, so that one steps aside first.
        aside = folder.with_name(f".afield-earlier-{uuid.uuid4().hex}")
        try:
            with replacing(folder) as new:
                new.mkdir()
                yield new
                _check_replaceable(folder, path)  # again, as exporting takes a while
                if folder.exists():
                    folder.rename(aside)
        finally:
            if aside.exists() and not folder.exists():
                aside.rename(folder)
            shutil.rmtree(aside, ignore_errors=True)
    except OSError as error:
        raise AfieldError(
            f"{path} was not written ({error}); an earlier export there is untouched. Check the "
            "free space and the permissions, or give another place."
        ) from error


def _check_replaceable(folder: Path, path: str | os.PathLike[str]) -> None:
    if not folder.exists():
        return
    if not folder.is_dir() or (any(folder.iterdir()) and not _is_export(folder)):
        raise AfieldError(f"{path} exists and is not an export. Give another name.")
    ours = (GRAPH, f"{GRAPH}.data", TOKENIZER, SETTINGS, PREPARATION, "__pycache__")
    if others := sorted(item.name for item in folder.iterdir() if item.name not in ours):
        raise AfieldError(
            f"{path} holds {listing(others)} beside an export, and an export replaces its whole "
            "folder. Move that away, or give another name."
        )
    if os.path.ismount(folder) or folder.samefile(os.curdir):
        raise AfieldError(
            f"{path} is the working folder or a mount point, which an export cannot replace. "
            "Give a new folder inside it."
        )


def _is_export(folder: Path) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return FORMAT_KEY in json.loads((folder / SETTINGS).read_bytes())
    return False
