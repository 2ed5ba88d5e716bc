"""A stage as JSON and named arrays, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from afield.heads.head import Stage
from afield.heads.network import Layer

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
        "caution": stage.margin_factor,
        "adapter": _stored_layers(stage.adapter, "adapter", own),
    }
    if context:
        own |= {"context.weight": context.weight, "context.usual": context.source_mean}
        layers = _stored_layers(context.layers, "context", own)
        entry["context"] = {"layers": layers, "into": context.into}
    arrays |= {prefix + name: array for name, array in own.items()}
    return entry


def _stored_layers(layers: Sequence[Layer], name: str, own: Arrays) -> list[Sequence[str]]:
    for number, layer in enumerate(layers):
        own |= {f"{name}.{number}.weight": layer.weight, f"{name}.{number}.bias": layer.bias}
    return [layer.activations for layer in layers]
