"""Where an encoder is read: which layers, and how their tokens are pooled."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from afield.errors import AfieldError

Floats = NDArray[np.float32]
POOLINGS = ("mean", "first", "last", "mask", "title")


class Tap(NamedTuple):
    """One vector per input: the output of a layer, counted from 1, pooled over its tokens."""

    layer: int
    pooling: str


Readout = tuple[Tap, ...]
"""Taps whose vectors are laid side by side."""

Features = dict[Tap, Floats]
"""For each tap, a matrix with a row for each input."""


def joined(features: Features, readout: Readout, rows: Any = slice(None)) -> Floats:
    """These rows of a readout's taps, as one matrix."""
    parts = [features[tap][rows] for tap in readout]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def readable(features: Features) -> NDArray[np.bool_]:
    """Which rows have features."""
    return np.asarray(np.isfinite(next(iter(features.values()))[:, :1]).any(axis=1))


def parse_readout(text: str, layers: int) -> Readout:
    """Read `LAYERS:POOLINGS`, such as `8:mean`, `last:first` or `6,8-10:mean+first`."""
    named, _, pooled = text.lower().replace(" ", "").partition(":")
    poolings = pooled.split("+")
    spans = [
        re.fullmatch(r"(\d+)(?:-(\d+))?", span)
        for span in named.replace("last", str(layers)).split(",")
    ]
    bounds = [(int(span[1]), int(span[2] or span[1])) for span in spans if span]
    if len(bounds) < len(spans) or not set(poolings) <= set(POOLINGS):
        raise AfieldError(
            f"The readout {text!r} is not of the form LAYERS:POOLINGS, such as 8:mean, last:first "
            f"or 6,8-10:mean+first. The poolings are {', '.join(POOLINGS)}."
        )
    if not all(1 <= low <= high <= layers for low, high in bounds):
        raise AfieldError(
            f"The readout {text!r} names a layer that the encoder lacks. Use 1 to {layers}."
        )
    chosen = {layer for low, high in bounds for layer in range(low, high + 1)}
    return tuple(sorted(Tap(layer, pooling) for layer in chosen for pooling in set(poolings)))


def format_readout(readout: Readout) -> str:
    """The text that `parse_readout` reads back."""
    layers = ",".join(str(layer) for layer in sorted({tap.layer for tap in readout}))
    return f"{layers}:{'+'.join(sorted({tap.pooling for tap in readout}))}"


def taps_of(readouts: Iterable[Readout]) -> Readout:
    """Every tap that any of these readouts reads."""
    return tuple(sorted({tap for readout in readouts for tap in readout}))


def depth_of(readout: Readout) -> int:
    """How many layers must run."""
    return max(tap.layer for tap in readout)


def pool(states: Floats, pooling: str, marker: int) -> Floats:
    """One input's token states, without padding, as one vector."""
    if pooling in ("mean", "title"):
        end = marker if pooling == "title" and marker else len(states)
        return np.asarray(states[:end].mean(axis=0))
    return np.array(states[{"first": 0, "last": -1, "mask": marker}[pooling]])
