"""Run an export's files on a probe, as their user will, and compare them with the library."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tokenizers import Tokenizer

from afield.encoders.compiled import onnx_session
from afield.encoders.compiled.stems import CALIBRATION_TEXTS
from afield.encoders.tokens import prompted
from afield.errors import AfieldError
from afield.io.inputs import as_inputs
from afield.model import Model

GRAPH, TOKENIZER = "model.onnx", "tokenizer.json"
TOLERANCE = 1e-4
_Probe = tuple[Any, dict[str, np.ndarray]]
"""Inputs for the library, and the same as the graph takes them."""


def check_export(model: Model, folder: Path, settings: dict[str, Any]) -> float:
    """The largest difference in a probability. One above the tolerance is refused."""
    spec = model.encoder.spec
    if spec.kind == "features":
        items, feed = _features(model)
    elif spec.kind == "image":
        items, feed = _images(settings["height"], settings["width"])
    else:
        items, feed = _texts(model, folder, prompt=settings["edit_for_prompt"])
    wanted = model.predict(as_inputs(items, spec.kind))
    remedy = "Fit with `exact=True` or" if model.encoder.is_quantized else "Fit with"
    remedy += " another `encoder=`, or use afield serve."
    try:
        session = onnx_session.onnxruntime.InferenceSession(  # type: ignore[attr-defined]
            folder / GRAPH, providers=["CPUExecutionProvider"]
        )
        found, unknown = session.run(None, {i.name: feed[i.name] for i in session.get_inputs()})
    except Exception as error:  # ONNX Runtime's errors share no base class
        raise AfieldError(
            f"ONNX Runtime cannot run the export of {spec.name}, so none was written "
            f"({str(error).strip():.300}). {remedy}"
        ) from error
    errors = np.column_stack([found - wanted.probabilities, unknown - wanted.unknown])
    difference = float(np.abs(errors).max())
    # Where a model is confident on the whole probe, only its tiny probabilities can show a fault.
    floor = 1e-12 if model.label_space.multi_label else 1e-30  # the library's sigmoid rounds to 0
    if not (difference <= TOLERANCE and np.allclose(found, wanted.probabilities, 0.05, floor)):
        raise AfieldError(
            f"The export's probabilities differ from the model's on a probe (by {difference:.1g}), "
            f"so none was written. {remedy}"
        )
    return difference


def _features(model: Model) -> _Probe:
    features = np.random.default_rng(0).standard_normal((32, model.final.width), np.float32)
    features *= np.geomspace(0.001, 1, len(features), dtype=np.float32)[:, None]
    return features, {"features": features}


def _images(height: int, width: int) -> _Probe:
    """Blurs of colour, from broad to fine."""
    random = np.random.default_rng(0)
    images = [
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize((width, height))
        for side in (2, 5, 16, 64)
    ]
    return images, {"pixel_values": np.array(images)}


def _texts(model: Model, folder: Path, *, prompt: bool) -> _Probe:
    """Short texts, one that must be truncated, one with a title, and one of special tokens."""
    texts = [*CALIBRATION_TEXTS, " ".join(CALIBRATION_TEXTS * 3), "A [SEP] </s> <mask> [MASK] ."]
    pairs, preprocessor = model.kind == "pair", model.encoder.tokenize
    rows: list[tuple[str, ...]] = (
        list(zip(texts, reversed(texts), strict=True)) if pairs else [(text,) for text in texts]
    )
    prepared = [tuple(map(preprocessor.prepare, row)) for row in rows]
    edited = [prompted(*row) if prompt else row for row in prepared]
    tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    encoded = tokenizer.encode_batch([row if pairs else row[0] for row in edited])
    return rows, {
        "input_ids": np.array([each.ids for each in encoded]),
        "attention_mask": np.array([each.attention_mask for each in encoded]),
        "token_type_ids": np.array([each.type_ids for each in encoded]),
        "title_length": np.array([preprocessor.title_length(row[0]) for row in prepared]),
    }
