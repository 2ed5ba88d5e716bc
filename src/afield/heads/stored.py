"""A stage as JSON and named arrays, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from afield.encoders.readout import Tap
from afield.heads.head import Experts, Head, Stage
from afield.heads.network import ACTIVATIONS, Context, Layer

Arrays = dict[str, np.ndarray]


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
