"""Write a model's graph and settings, and check them before they take their place."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from afield import storage
from afield.adaptation.reservoir import Reservoir
from afield.classifier import Classifier
from afield.deploy.export.assembly import write_graph
from afield.deploy.export.check import check_export
from afield.deploy.export.folder import FORMAT_KEY, SETTINGS, TOKENIZER, export_folder
from afield.deploy.export.texts import framing_tokenizer
from afield.encoders.encoder import Encoder
from afield.encoders.pixels import ImagePreprocessor
from afield.errors import AfieldError
from afield.model import Adaptation, Model

FORMAT = 1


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
    predictor = _predictor_of(model)
    given = predictor.encoder
    # An accelerator rounds otherwise; the export computes as the library does on the CPU.
    encoder = Encoder(given.spec, "cpu", given.tuned, given.folder)
    predictor = replace(predictor, encoder=encoder)
    adapted = predictor.adaptation
    settings: dict[str, Any] = {
        FORMAT_KEY: FORMAT,
        "classes": predictor.classes.tolist(),
        "kind": encoder.spec.kind,
        "encoder": encoder.spec.name,
        "correction": adapted.correction if adapted else "none",
    }
    with export_folder(folder) as new:
        settings |= _write_preparation(encoder, new)
        write_graph(encoder, (adapted or predictor).stages, new)
        (new / SETTINGS).write_text(json.dumps(settings, indent=2))
        return Exported(settings, check_export(predictor, new, settings))


def _predictor_of(model: object) -> Model:
    if isinstance(model, str | os.PathLike):
        saved = storage.load(model, "cpu")
        with storage.checking(model):
            return _as_corrected(saved) if saved.stream else saved.model
    if not isinstance(model, Classifier):
        raise AfieldError(
            f"export takes a Classifier or a model's folder, not a {type(model).__name__}. "
            "To export a stream, save it and give its folder."
        )
    if not hasattr(model, "model_"):
        raise AfieldError("This Classifier is not fitted yet. Call fit, or afield.load.")
    return model.model_


def _as_corrected(saved: storage.Saved) -> Model:
    """The model that answers as a stream would answer its next row."""
    reservoir, final = Reservoir(**saved.stream), saved.model.stages[-1]
    stages = (replace(final, head=reservoir.corrected(final.head)),)
    adaptation = Adaptation("stream", int(reservoir.seen[0]), reservoir.shares.tolist(), stages)
    return replace(saved.model, adaptation=adaptation)


def _write_preparation(encoder: Encoder, folder: Path) -> dict[str, Any]:
    """Write any tokenizer, and return the settings for turning inputs into arrays."""
    if encoder.spec.kind == "features":
        return {}
    if encoder.spec.kind == "image":
        reader = ImagePreprocessor(encoder.checkpoint)
        return {"height": reader.size[0], "width": reader.size[1], "resample": reader.resample}
    tokenizer, edit = framing_tokenizer(encoder)
    (folder / TOKENIZER).write_bytes(tokenizer.to_str().encode())
    return {"edit_for_prompt": edit}
