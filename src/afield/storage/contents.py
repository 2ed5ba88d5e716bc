"""A model as JSON and named arrays, and back.

Dataclasses are written field by field and read by their type hints, so a file names no class to
build. A field that a file lacks takes its default.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from afield.encoders.checkpoint import TunedWeights
from afield.encoders.encoder import Encoder, EncoderSpec
from afield.model import Model
from afield.storage.encoder_copy import copy_folder, holds

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Saved:
    """A model, the settings that it was fitted with, and the state of its stream, if any."""

    model: Model
    settings: Mapping[str, Any]
    stream: Arrays = field(default_factory=dict)


def serialize(saved: Saved) -> tuple[dict[str, Any], Arrays]:
    """What goes in model.json, and what in the weights."""
    encoder = saved.model.encoder
    parts = {"settings": saved.settings, **_fields(saved.model), "encoder": encoder.spec}
    arrays: Arrays = {}
    description = to_json(parts | {"tuned": encoder.tuned, "stream": saved.stream}, "", arrays)
    return {"classes": description["label_space"].pop("values"), **description}, arrays


def deserialize(description: dict[str, Any], arrays: Arrays, folder: Path, device: str) -> Saved:
    """The model that `serialize` described."""
    spec = from_json(EncoderSpec, description["encoder"], arrays)
    copy = copy_folder(folder, spec) if description["encoder_inside"] else None
    if copy and not holds(copy, spec):
        raise ValueError(f"{copy.name} is missing or does not match its checksum")
    encoder = Encoder(
        spec, device, from_json(TunedWeights | None, description["tuned"], arrays), copy
    )
    stored = {
        each.name: description[each.name] for each in fields(Model) if each.name in description
    }
    stored["label_space"] = description["label_space"] | {"values": description["classes"]}
    model = from_json(Model, stored | {"encoder": encoder}, arrays)
    if len(model.final.head.bias) != len(description["classes"]):
        raise ValueError("its classes do not match its weights")
    stream = from_json(Arrays, description["stream"], arrays)
    return Saved(model, dict(description["settings"]), stream)


def to_json(value: Any, path: str, arrays: Arrays) -> Any:
    """Each array moves to `arrays`, and leaves its name there in its place."""
    if isinstance(value, np.ndarray):
        arrays[path.removeprefix(".")] = value
        return path.removeprefix(".")
    if is_dataclass(value):
        value = _fields(value)
    if isinstance(value, Mapping):
        return {key: to_json(item, f"{path}.{key}", arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(item, f"{path}.{place}", arrays) for place, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def from_json(hint: Any, value: Any, arrays: Arrays) -> Any:
    """The value of this type that `to_json` wrote."""
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, UnionType):
        inner = next(each for each in arguments if each is not NoneType)
        return None if value is None else from_json(inner, value, arrays)
    if kind is np.ndarray:
        return arrays[value]
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        return kind(**{key: from_json(hints[key], value[key], arrays) for key in value})
    if kind in (dict, Mapping):
        return {key: from_json(arguments[1], value[key], arrays) for key in value}
    if kind in (list, tuple):
        return kind(from_json(arguments[0], item, arrays) for item in value)
    return kind(*value) if hasattr(kind, "_fields") else value  # a named tuple, or a scalar


def _fields(instance: Any) -> dict[str, Any]:
    return {each.name: getattr(instance, each.name) for each in fields(instance)}
