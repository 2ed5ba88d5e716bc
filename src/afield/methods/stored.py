"""A stage or a method as JSON and named arrays, and back."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from afield.encoders.readout import Tap
from afield.methods.head import Experts, Head, Stage
from afield.methods.method import Method
from afield.methods.network import ACTIVATIONS, Context, Layer
from afield.methods.registry import METHODS, SavedMethod, find_method, is_registered

Arrays = dict[str, np.ndarray]


def plain(value: Any) -> Any:
    """A setting as JSON can hold it."""
    return value.item() if isinstance(value, np.generic) else value


def stored_method(method: str | Method) -> Any:
    """A user's own class may share a name with ours, and its settings may be anything."""
    if isinstance(method, str) and ":" not in method:
        return method
    if not isinstance(method, SavedMethod):
        found = find_method(method)
        settings = {key: _recorded(value) for key, value in vars(found).items()}
        return asdict(SavedMethod(found.name, settings, own=not is_registered(found)))
    return asdict(method)


def restored_method(stored: Any) -> str | SavedMethod:
    """A model predicts without its method, and never says what to import to fit it again."""
    if not isinstance(stored, dict):
        return SavedMethod(stored, {}, own=True) if ":" in stored else str(stored)
    name, settings = stored["name"], stored["settings"]
    own = bool(stored.get("own")) or name not in METHODS or settings is None
    return SavedMethod(name, dict(settings or {}), own)


def _recorded(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, list | tuple):
        return list(map(_recorded, value))
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def under(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start so, without that start."""
    return {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}


def stored_stage(stage: Stage, prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Add the stage's arrays under this prefix, and return the rest of it."""
    head, context = stage.head, stage.context
    own = {"weight": head.weight, "bias": head.bias}
    own |= {f"experts.{k}": a for k, a in vars(head.experts).items()} if head.experts else {}
    entry: dict[str, Any] = {
        "readout": stage.readout,
        "margin": stage.margin,
        "caution": stage.caution,
        "adapter": _stored_layers(stage.adapter, "adapter", own),
    }
    if context:
        own |= {"context.weight": context.weight, "context.usual": context.usual}
        layers = _stored_layers(context.layers, "context", own)
        entry["context"] = {"layers": layers, "into": context.into}
    arrays |= {prefix + name: array for name, array in own.items()}
    return entry


def restored_stage(entry: dict[str, Any], own: Arrays) -> Stage:
    """A stage of format 1 has neither an adapter nor a context."""
    experts, context = under("experts.", own), entry.get("context")
    return Stage(
        tuple(Tap(*tap) for tap in entry["readout"]),
        Head(own["weight"], own["bias"], Experts(**experts) if experts else None),
        float(entry["margin"]),
        float(entry["caution"]),
        _restored_layers(entry.get("adapter", []), "adapter", own),
        context
        and Context(
            _restored_layers(context["layers"], "context", own),
            own["context.weight"],
            own["context.usual"],
            int(context["into"]),
        ),
    )


def _stored_layers(layers: Sequence[Layer], name: str, own: Arrays) -> list[Sequence[str]]:
    for number, layer in enumerate(layers):
        own |= {f"{name}.{number}.weight": layer.weight, f"{name}.{number}.bias": layer.bias}
    return [layer.activations for layer in layers]


def _restored_layers(activations: list[list[str]], name: str, own: Arrays) -> tuple[Layer, ...]:
    if unknown := {each for names in activations for each in names} - ACTIVATIONS.keys():
        raise ValueError(f"it has an unknown activation, {min(unknown)}")
    return tuple(
        Layer(own[f"{name}.{number}.weight"], own[f"{name}.{number}.bias"], tuple(names))
        for number, names in enumerate(activations)
    )
