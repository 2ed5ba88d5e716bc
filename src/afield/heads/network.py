"""Trained layers between an encoder's features and a head, in NumPy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from afield.encoders.readout import Floats

Doubles = NDArray[np.float64]
NORM_EPSILON = 1e-5


def unit(rows: NDArray[Any]) -> NDArray[Any]:
    """Each row, L2-normalised."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12))


def _gelu(rows: Doubles) -> Doubles:
    from scipy.special import ndtr

    return np.asarray(rows * ndtr(rows))


def _standardise(rows: Doubles) -> Doubles:
    centred = rows - rows.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(centred.var(axis=-1, keepdims=True) + NORM_EPSILON))


ACTIVATIONS: dict[str, Callable[[Doubles], Doubles]] = {
    "relu": lambda rows: np.maximum(rows, 0),
    "tanh": np.tanh,
    "gelu": _gelu,
    "unit": unit,
    "standardise": _standardise,
}


@dataclass(frozen=True, eq=False)
class Layer:
    """A linear map, then any activations. `weight` is inputs x outputs."""

    weight: Floats
    bias: Floats
    activations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.activations) - ACTIVATIONS.keys():
            raise ValueError(f"there is no activation {min(unknown)}")


def run_layers(layers: Sequence[Layer], features: NDArray[Any]) -> Doubles:
    """In float64, where the order of summing, which varies with the batch, leaves no trace."""
    rows = features.astype(np.float64)
    for layer in layers:
        rows = rows @ layer.weight + layer.bias
        for name in layer.activations:
            rows = ACTIVATIONS[name](rows)
    return rows


@dataclass(frozen=True, eq=False)
class Context:
    """What a network reads of a whole domain: the mean of `layers` over the domain's rows.

    That mean, times `weight`, joins the bias of the adapter's layer number `into`; one past the
    last is the head. Until `adapt`, the bias holds the `source_mean`.
    """

    layers: tuple[Layer, ...]
    weight: Floats
    source_mean: Floats
    into: int

    def change(self, features: Floats) -> Doubles:
        """What to add to the bias for the domain of these rows."""
        mean = run_layers(self.layers, features).mean(axis=0)
        return np.asarray((mean - self.source_mean) @ self.weight)
